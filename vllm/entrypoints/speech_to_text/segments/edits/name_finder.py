# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds names however they are written. A name that is missed would be a leak, so
this finds more than a search for a phrase does."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex as re

from ..transcript.segment import Segment
from .phrases import APOSTROPHE, IN_WORD, PhraseFinder, fold

# Accents, the vowel signs of Hebrew and Arabic, and Arabic's stroke that lengthens.
_ACCENT = re.compile(r"(?=[\u0300-\u06ff])\p{Mn}|\u0640")
# Letters that are often typed as a plainer one.
_BARE_LETTERS = str.maketrans(
    "ıłøđ\u0629\u0649\u06cc\u06a9", "ilod\u0647\u064a\u064a\u0643"
)
_PART = re.compile(rf"{IN_WORD}+|[\p{{L}}\p{{N}}\p{{M}}]")
_IS_SPACED = re.compile(IN_WORD)
_BETWEEN = r"[^\p{L}\p{N}\p{M}]"
_LETTER = rf"(?:(?!\p{{N}}){IN_WORD})"
# Digits and capitals divide words too, as in "ada2" and "InterviewAda".
_INSIDE_WORD = re.compile(
    rf"(?<={_LETTER})(?!(?<=\p{{Ll}}\p{{M}}*)\p{{Lu}})(?={_LETTER})"
    rf"|(?<=\d)(?=\d)|(?<=[nN])(?={APOSTROPHE}[tT]\b)"
)
# Arabic and Hebrew write "and", "to" and the like onto the next word.
_AFTER_PREFIX = re.compile(
    r"(?<=\b(?:[وف]\p{M}*)?(?:[بلك]\p{M}*)?(?:ال)?|\b(?:[ושכבלמה]\p{M}*){1,3})"
)
# As in "the Smiths", or in the German "Annas Buch".
_WITH_S = re.compile(rf"\p{{Lu}}.{{2,}}s(?!{_LETTER})", re.DOTALL)


@lru_cache(16384)
def _without_accents(character: str) -> str:
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", fold(character)))
    return unicodedata.normalize("NFC", bare).translate(_BARE_LETTERS)


class NameFinder(PhraseFinder):
    def key(self, phrase: str) -> str:
        return " ".join(re.findall(r"[\p{L}\p{N}\p{M}]+", super().key(phrase)))

    def _fold(self, character: str) -> str:
        return _without_accents(character)

    def _make_pattern(self, key: str) -> str:
        pattern = ""
        for part in _PART.findall(key):
            if not _IS_SPACED.match(part):
                # Punctuation would divide two words, unless it ends a segment.
                before = rf"(?:[ ·・]*|{_BETWEEN}*\n{_BETWEEN}*)"
            else:
                before, letters = f"{_BETWEEN}*", part
                part = r"-?\n?".join(letters)
                if len(letters) > 2:
                    spelled_out = f"{_BETWEEN}+".join(letters)
                    part = f"(?:{part}|{spelled_out})"
            pattern += before + part if pattern else part
        return pattern

    def _is_whole(self, text: str, start: int, stop: int) -> bool:
        if _INSIDE_WORD.match(text, start) and not _AFTER_PREFIX.match(text, start):
            return False
        with_s = _WITH_S.match(text[start : stop + 2])
        return not _INSIDE_WORD.match(text, stop) or bool(
            with_s and with_s.end() == stop + 1 - start
        )

    def _threads(self, segments: Sequence[Segment]) -> Iterable[Sequence[int]]:
        """A name may lie across a change of speaker, or around an interruption."""
        indexes = range(len(segments))
        voices = defaultdict(list)
        for index, segment in enumerate(segments):
            voices[segment.speaker, segment.channel].append(index)
        by_time = sorted(indexes, key=lambda index: segments[index].start)
        return dict.fromkeys(map(tuple, [indexes, by_time, *voices.values()]))


class FileNameFinder(NameFinder):
    """A file's name often has nothing between its words. Only a name of one or two
    letters must stand alone there."""

    def _is_whole(self, text: str, start: int, stop: int) -> bool:
        return stop - start > 2 or super()._is_whole(text, start, stop)
