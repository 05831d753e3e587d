# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Divides a segment whose words have times."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from .retiming import retime
from .scores import tokens_between
from .segment import Segment
from .word_diff import same_words
from .words import Boundary, boundary_between, split_words

# Speech that is not punctuated still ends a segment at a pause of this length.
_PAUSE_S = 1.0


def split_before(segment: Segment, cuts: Iterable[int]) -> list[Segment]:
    """Cut before the words with these indexes. Each part lasts as its words do."""
    parts, stop = [], 0
    for first, last in pairwise([0, *cuts, len(segment.words)]):
        head, *rest = segment.words[first:last]
        stop += sum(len(word.text) for word in (head, *rest))
        words = (replace(head, text=head.text.lstrip()), *rest)
        text = "".join(word.text for word in words)
        parts.append(
            replace(
                segment,
                start=head.start,
                end=words[-1].end,
                text=text,
                words=words,
                tokens=tuple(tokens_between(segment.tokens, stop - len(text), stop)),
            )
        )
    return parts


def split_at(segment: Segment, offset: int) -> list[Segment]:
    """Cut the text before this character. A word that is cut shares out its time."""
    if segment.is_gap:
        raise ValueError("What was not transcribed cannot be split.")
    cut = len(segment.text[: max(0, offset)].rstrip())
    head, tail = split_words(segment.text[:cut]), split_words(segment.text[cut:])
    if not (head and tail):
        raise ValueError("A segment can be split only where it has text on both sides.")
    pairs = same_words([word.text for word in segment.words], head + tail)
    words = retime(segment, head + tail, segment.words, pairs)
    first, second = split_before(replace(segment, words=words), [len(head)])
    parts = [replace(first, start=segment.start), replace(second, end=segment.end)]
    return parts if segment.words else [replace(part, words=()) for part in parts]


def split_sentences(segment: Segment, language: str | None) -> list[Segment]:
    texts = ["", *(word.text for word in segment.words)]
    cuts = (
        index
        for index, (word, following) in enumerate(pairwise(segment.words), 1)
        if following.start - word.end >= _PAUSE_S
        or boundary_between(word.text, following.text, texts[index - 1], language)
        == Boundary.SENTENCE
    )
    return split_before(segment, cuts)
