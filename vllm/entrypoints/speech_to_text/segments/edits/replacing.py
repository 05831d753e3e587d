# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Puts other text in the place of matches, and keeps the words' times and scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex as re

from ..transcript.retiming import retime
from ..transcript.scores import tokens_between
from ..transcript.segment import ScoredToken, Segment
from ..transcript.words import split_words
from .phrases import APOSTROPHE, Match, Span

# What is written onto the end of a word, and must not be left to begin a segment.
_ENDING = re.compile(rf"(?:{APOSTROPHE}[sS]\b)?[^\P{{P}}\p{{Ps}}\p{{Pi}}]*")
_UP_TO_NEXT_WORD = re.compile(r"[,，、،]?\s*")
_SPACE_BEFORE = re.compile(r"(?r)\s*")
_SENTENCE_START = re.compile(r"(?<=(?:^|\p{Sentence_Terminal})[\s\p{P}]*)")
_SPOKEN = re.compile(r"[^\s\p{P}]")


class _Edit(NamedTuple):
    start: int
    stop: int
    text: str


def in_its_place(segments: Sequence[Segment], match: Match, new: str) -> str:
    """`new`, with a capital if the match has one only for beginning a sentence."""
    index, start, _ = match.spans[0]
    text = segments[index].text
    is_plain = match.phrase[:1].islower() and new.islower()
    if is_plain and text[start].isupper() and _SENTENCE_START.match(text, start):
        return new[0].title() + new[1:]
    return new


def _deletion(text: str, span: Span, floor: int) -> _Edit:
    """A word goes with its comma and with one of its spaces. An earlier edit reaches
    up to `floor`."""
    start = _SPACE_BEFORE.match(text, floor, max(floor, span.start)).start()
    stop = _UP_TO_NEXT_WORD.match(text, span.stop).end()
    if stop == span.stop:
        return _Edit(start, stop, "")
    return _Edit(
        span.start, stop if start < span.start or start == floor else span.stop, ""
    )


def _places(words: Sequence[str]) -> Iterable[tuple[int, int]]:
    """Where each word starts and stops, without the space before it."""
    stops = accumulate(map(len, words))
    return ((stop - len(word.lstrip()), stop) for word, stop in zip(words, stops))


def _edited(segment: Segment, edits: Sequence[_Edit]) -> Segment:
    text, tokens = "", []
    moved: dict[int, int] = {}
    end = len(segment.text)
    for before, edit in pairwise([_Edit(0, 0, ""), *edits, _Edit(end, end, "")]):
        kept = range(before.stop, edit.start)
        moved |= {at: len(text) + at - kept.start for at in kept}
        text += segment.text[kept.start : kept.stop] + edit.text
        if segment.tokens and kept:
            tokens += tokens_between(segment.tokens, kept.start, kept.stop)
        if segment.tokens and edit.text:
            tokens.append(ScoredToken(edit.text, 0.0))
    lead, text = len(text) - len(text.lstrip()), text.strip()
    tokens = tokens_between(tokens, lead, lead + len(text))
    edited = replace(segment, text=text, tokens=tuple(tokens))
    if not segment.words:
        return edited

    texts = split_words(text)
    new = {(a + lead, b + lead): j for j, (a, b) in enumerate(_places(texts))}
    pairs = [
        (i, new[place])
        for i, (start, stop) in enumerate(_places([w.text for w in segment.words]))
        if all(at in moved for at in range(start, stop))
        and (place := (moved[start], moved[stop - 1] + 1)) in new
    ]
    return replace(edited, words=retime(edited, texts, segment.words, pairs))


def replace_matches(
    segments: Sequence[Segment], replacements: Iterable[tuple[Match, str]]
) -> list[Segment]:
    """The new text goes where its match begins. A segment that is left with no word
    is deleted. The matches must not overlap."""
    spans = defaultdict[int, list[tuple[Span, str]]](list)
    for match, new in replacements:
        first, *rest = match.spans
        if rest:
            index, _, stop = last = rest.pop()
            ending = _ENDING.match(segments[index].text, stop)
            rest.append(last._replace(stop=ending.end()))
            new = new and new + ending[0]
        spans[first.segment].append((first, new))
        for span in rest:
            spans[span.segment].append((span, ""))

    result = []
    for index, segment in enumerate(segments):
        edits, floor = [], 0
        for span, new in sorted(spans[index]):
            edit = _Edit(span.start, span.stop, new)
            if new != segment.text[span.start : span.stop]:
                edits.append(edit if new else _deletion(segment.text, span, floor))
                floor = edits[-1].stop
        edited = _edited(segment, edits) if edits else segment
        if not edits or any(edit.text for edit in edits) or _SPOKEN.search(edited.text):
            result.append(edited)
    return result
