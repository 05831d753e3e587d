# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where the words of a text are, in any script, and their lengths."""

from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

import regex as re

from vllm.utils.import_utils import PlaceholderModule

from .language import language_code

try:
    from icu4py import breakers
except ImportError:
    breakers = PlaceholderModule("icu4py").placeholder_attr("breakers")  # type: ignore[assignment]

try:
    import wcwidth
except ImportError:
    wcwidth = PlaceholderModule("wcwidth")  # type: ignore[assignment]

# Letters of scripts that put no space between words, and East Asian punctuation.
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Tibetan}\p{Line_Break=SA}"
    r"\u3001-\u303f\u30fc\uff01-\uff9f"
)
_MAY_DIVIDE = re.compile(rf"[{_UNSPACED}—…]")
_DIVIDES = re.compile(rf"(?<=[{_UNSPACED}—…]\p{{P}}*)|(?=\p{{P}}*[{_UNSPACED}])")
_NO_BREAK = r"\u00a0\u2007\u202f"
# ICU's time to find phrases grows with the square of the text's length.
_TOKEN = re.compile(rf"(\s*)(\S(?:(?=\S|[{_NO_BREAK}]\S)\X){{0,400}})")
# Control characters, line separators, and what sets the direction of other text.
CONTROL_CHARACTER = re.compile(r"[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]")
_SPACES = re.compile(rf"\s{{2,}}|[^\S{_NO_BREAK}]")
_SPOKEN = re.compile(r"[\p{L}\p{N}]")
_OPENS = re.compile(r"\s+[\p{Ps}\p{Pi}¿¡]+")

_SENTENCE_END = re.compile(r"[\p{Sentence_Terminal}…][^\p{L}\p{N}]*$")
_CLAUSE_END = re.compile(r"[\p{Terminal_Punctuation}—–)\]）][^\p{L}\p{N}]*$|-$")
# In any language: initials, and abbreviations that seldom end a sentence.
_ABBREVIATION = re.compile(
    r"(?:^|[\s\p{Ps}\p{Pi}\"-])(?:(?:\p{L}\.){2,}|(?:(?![Iя])\p{Lu}|[^\P{Ll}aeiouyàéèя]"
    r"|Mrs?|Ms|Dra?|Prof|St|vs|Sra?|Mme|Mlle|Hr|Fr|Nr|bzw|ca|ggf|vgl|inkl|evtl|проф|ул"
    r")\.)$"
)
_ORDINAL = re.compile(r"\W*\d{1,3}\.")
# German capitalises its nouns, so only these words tell an ordinal from a last word.
_BEFORE_ORDINAL = re.compile(
    r"[ai]m|[vz][ou]m|zur|beim|ins|de[mnrs]|die|das|ab|bis|seit"
    r"|(?:[mds]?eine|ihre|unsere|jede)[mnrs]?",
    re.IGNORECASE,
)
_GERMAN_MONTH = re.compile(
    r"\s*(?:(?:Jan|Febr)uar|Jänner|März|April|Mai|Ju[nl]i|August"
    r"|(?:Septem|Okto|Novem|Dezem)ber)\b"
)
_ENDS_UNSPACED = re.compile(rf"[{_UNSPACED}]$")
_SPACE_THEN_UNSPACED = re.compile(rf"\s+[{_UNSPACED}]")

# How long a character takes to say, in Latin letters.
_LENGTHS = (
    (re.compile(r"[\p{L}\p{Mc}]"), 1.0),
    (re.compile(r"[\p{Han}\p{Hangul}]"), 2.0),
    (re.compile(r"[\p{Hiragana}\p{Katakana}]"), 0.8),
    (re.compile(r"[\p{N}\p{Sc}%&+=@]"), 4.0),
)


class Boundary(IntEnum):
    """What ends between two words."""

    WORD = 0
    CLAUSE = 1
    SENTENCE = 2


def _pieces(text: str) -> Iterator[str]:
    for space, token in _TOKEN.findall(text.rstrip()):
        start = end = 0
        if _MAY_DIVIDE.search(token):
            # This locale keeps Japanese particles with their word. It also finds
            # the words of Chinese, Thai, Lao, Khmer and Burmese by dictionary.
            for part in breakers.LineBreaker(token, "ja@lb=strict;lw=phrase"):
                end += len(part)
                if end < len(token) and _DIVIDES.match(token, end):
                    yield space + token[start:end]
                    space, start = "", end
        yield space + token[start:]


def split_words(text: str) -> list[str]:
    """The words, each with its punctuation and the white space before it.

    Joined, they are `text`. A line may break between any two of them.
    """
    starts: list[int] = []
    at, needs_letters = 0, False
    for piece in _pieces(text):
        spoken = bool(_SPOKEN.search(piece))
        if not starts or (not needs_letters and (spoken or _OPENS.fullmatch(piece))):
            starts.append(at)
            needs_letters = True
        needs_letters &= not spoken
        at += len(piece)
    if needs_letters and len(starts) > 1:
        starts.pop()
    starts = starts or ([0] if text else [])
    return [text[a:b] for a, b in zip(starts, [*starts[1:], len(text)])]


def printable(text: str) -> str:
    """The text on one line, with single spaces. No-break spaces are kept."""
    return _SPACES.sub(" ", CONTROL_CHARACTER.sub(" ", text)).strip()


@lru_cache(4096)
def _is_listed(word: str, language: str) -> bool:
    """Whether CLDR has the word among the language's abbreviations."""

    def goes_on(text: str) -> bool:
        sentences = breakers.SentenceBreaker(f"A {text} Aa", f"{language}@ss=standard")
        return len(list(sentences)) == 1

    # ICU also takes any word that merely ends as an abbreviation does.
    return word.endswith(".") and goes_on(word) and not goes_on(word[1:])


def _shortens(before: str, word: str, following: str, language: str | None) -> bool:
    """Whether the word's full stop is that of an abbreviation or an ordinal."""
    word = word[-12:].strip()
    if _ORDINAL.fullmatch(word):
        return bool(
            following.lstrip()[:1].islower()
            or _BEFORE_ORDINAL.fullmatch(before.strip())
            or _GERMAN_MONTH.match(following)
        )
    if _ABBREVIATION.search(word):
        return True
    # One language's abbreviations are everyday words of another, so it must be known.
    code = re.fullmatch(r"[a-z]{2,3}", language_code(language))
    return bool(code and len(word) > 3 and _is_listed(word, code[0]))


def boundary_between(
    word: str, following: str, before: str = "", language: str | None = None
) -> Boundary:
    """`before` is the word before `word`."""
    tail = word[-12:]
    if _SENTENCE_END.search(tail):
        if _shortens(before, word, following, language):
            return Boundary.WORD
        goes_on = following.lstrip()[:1].islower() and tail.endswith((".", "…"))
        return Boundary.CLAUSE if goes_on else Boundary.SENTENCE
    # Thai ends a clause with a space, as does Chinese that has no punctuation.
    if _CLAUSE_END.search(tail) or (
        _ENDS_UNSPACED.search(tail) and _SPACE_THEN_UNSPACED.match(following)
    ):
        return Boundary.CLAUSE
    return Boundary.WORD


def spoken_length(word: str) -> float:
    """Roughly how long the word takes to say, in Latin letters."""
    return 1 + sum(length * len(kind.findall(word)) for kind, length in _LENGTHS)


def columns(text: str) -> int:
    """The text's width. A wide character counts twice, and a combining one not."""
    if text.isascii():
        return len(text)
    return wcwidth.wcswidth(re.sub(r"\p{Cc}", "", text))


def _parts(word: str, width: int) -> Iterator[str]:
    for part in breakers.LineBreaker(word, "ja@lb=strict"):
        if columns(part) <= width:
            yield part
            continue
        for letter in breakers.CharacterBreaker(part, "und"):
            yield from [letter] if columns(letter) <= width else letter


def divide_word(word: str, width: int) -> list[str]:
    """Parts of at most `width` columns, cut where the script allows if it can be."""
    if columns(word) <= width:
        return [word]
    parts = [""]
    for part in _parts(word, width):
        if parts[-1] and columns(parts[-1] + part) > width:
            parts.append("")
        parts[-1] += part
    return parts
