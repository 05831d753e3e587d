# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds words and phrases in segments, also where one runs on into the next."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import regex as re

from ..transcript.segment import GAP_TEXT, Segment

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Tibetan}\p{Line_Break=SA}ー]"
"""A character of a script that puts no space between words."""
APOSTROPHE = r"['’‘ʼ`´＇]"
# Korean has spaces, but writes a word's particles onto it.
IN_WORD = rf"(?:(?!{UNSPACED}|\p{{Hangul}}|ʼ)[\p{{L}}\p{{N}}\p{{M}}])"
"""A character that makes one word with the like of it on either side."""

# An apostrophe divides "l'Ada" and "Ada's", but not "we're".
_INSIDE_WORD = re.compile(
    rf"(?<={IN_WORD})(?={IN_WORD}|{APOSTROPHE}(?![sS]\b){IN_WORD})"
    rf"|(?<={IN_WORD}{{2}}{APOSTROPHE})(?={IN_WORD})"
)
_APOSTROPHE = re.compile(APOSTROPHE)
_INVISIBLE = re.compile(r"\p{Default_Ignorable_Code_Point}")
_UNSPACED = re.compile(UNSPACED)
# Reading a character with its marks lets its composed and decomposed forms agree.
_CHARACTER = re.compile(r"\X")


class Span(NamedTuple):
    """A stretch of the text of the segment with this index."""

    segment: int
    start: int
    stop: int


class Match(NamedTuple):
    phrase: str
    """What was looked for."""
    spans: tuple[Span, ...]
    """One for each segment that it lies in."""


@lru_cache(16384)
def fold(character: str, match_case: bool = False) -> str:
    """What a character has in common with the other ways to type it."""
    if character.isspace():
        return " "
    plain = _APOSTROPHE.sub("'", _INVISIBLE.sub("", character))
    plain = unicodedata.normalize("NFKC", plain)
    if match_case:
        return plain
    # The lower case of Turkish İ has a second dot.
    return unicodedata.normalize("NFKC", plain.replace("İ", "i").casefold())


class PhraseFinder:
    """Finds whole words. In a script without spaces, any stretch counts as one."""

    def __init__(self, phrases: Iterable[str], match_case: bool = False) -> None:
        self._match_case = match_case
        self._patterns = {
            phrase: re.compile(pattern)
            for phrase in phrases
            if (pattern := self._make_pattern(self.key(phrase)))
        }

    def key(self, phrase: str) -> str:
        """Two phrases with one key find the same."""
        return " ".join("".join(map(self._fold, _CHARACTER.findall(phrase))).split())

    def _fold(self, character: str) -> str:
        return fold(character, self._match_case)

    def _make_pattern(self, key: str) -> str:
        """The pattern is run on folded text, with a line for each segment."""
        pattern = re.escape(key[:1])
        for before, after in pairwise(re.findall(r" ?\S", key)):
            if _UNSPACED.search(before + after):
                pattern += r"\s*"
            elif after.startswith(" "):
                pattern += r"\s+"
            pattern += re.escape(after[-1])
        return pattern

    def _is_whole(self, text: str, start: int, stop: int) -> bool:
        return not (_INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, stop))

    def _threads(self, segments: Sequence[Segment]) -> Iterable[Sequence[int]]:
        """The rows of segments that a phrase may run through: one speaker's turn."""
        turns = groupby(enumerate(segments), lambda s: (s[1].speaker, s[1].channel))
        return ([index for index, _ in turn] for _, turn in turns)

    def _search(self, texts: dict[int, str]) -> Iterator[Match]:
        """Every match in these segments' texts, also those that overlap."""
        text = "\n".join(texts.values())
        firsts = list(accumulate((len(t) + 1 for t in texts.values()), initial=0))
        characters, folded = [], []
        for own in texts.values():
            characters += [*(parts := _CHARACTER.findall(own)), "\n"]
            folded += [*map(self._fold, parts), "\n"]
        edges = list(accumulate(map(len, characters), initial=0))
        folded_edges = list(accumulate(map(len, folded), initial=0))
        gaps = [gap.span() for gap in GAP_TEXT.finditer(text)]
        indexes, searched = list(texts), "".join(folded)

        for phrase, pattern in self._patterns.items():
            for found in pattern.finditer(searched, overlapped=True):
                i = bisect_right(folded_edges, found.start()) - 1
                j = bisect_left(folded_edges, found.end())
                start, stop = edges[i], edges[j]
                if (
                    (folded_edges[i], folded_edges[j]) != found.span()
                    or not self._is_whole(text, start, stop)
                    or any(start < end and begin < stop for begin, end in gaps)
                ):
                    continue
                lines = range(
                    bisect_right(firsts, start) - 1, bisect_left(firsts, stop)
                )
                spans = (
                    Span(
                        indexes[n],
                        max(start - firsts[n], 0),
                        min(stop, firsts[n + 1] - 1) - firsts[n],
                    )
                    for n in lines
                )
                yield Match(phrase, tuple(spans))

    def find(self, segments: Sequence[Segment]) -> list[Match]:
        """In the segments' order. Of two that overlap, the longer one counts."""
        found = [
            match
            for thread in self._threads(segments)
            for match in self._search({i: segments[i].text for i in thread})
        ]
        found.sort(key=lambda match: sum(s.start - s.stop for s in match.spans))
        matches, taken = [], set[tuple[int, int]]()
        for match in found:
            places = {(i, at) for i, *ends in match.spans for at in range(*ends)}
            if taken.isdisjoint(places):
                matches.append(match)
                taken |= places
        return sorted(matches, key=lambda match: match.spans)

    def find_in(self, text: str) -> list[Match]:
        return self.find([Segment(0, 0, None, text)])
