# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where the words of a text are, in any script, and their lengths."""

from collections.abc import Iterator
from enum import IntEnum

import regex as re

from vllm.utils.import_utils import PlaceholderModule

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
# ICU's time to find phrases grows with the square of the text's length.
_TOKEN = re.compile(r"(\s*)(\S(?:(?=\S)\X){0,400})")
_SPOKEN = re.compile(r"[\p{L}\p{N}]")
_OPENS = re.compile(r"\s+[\p{Ps}\p{Pi}¿¡]+")

_SENTENCE_END = re.compile(r"[\p{Sentence_Terminal}…][^\p{L}\p{N}]*$")
_CLAUSE_END = re.compile(r"[\p{Terminal_Punctuation}—–)\]）][^\p{L}\p{N}]*$|-$")
_ABBREVIATION = re.compile(r"\W*(?:(?:\p{L}\.){2,}|(?:Mrs?|Ms|Dr|Prof|St|vs)\.)")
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


def boundary_between(word: str, following: str) -> Boundary:
    tail = word[-12:]
    if _SENTENCE_END.search(tail):
        if _ABBREVIATION.fullmatch(tail):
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
