# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Divides a segment whose words have times."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from .scores import tokens_between
from .segment import Segment
from .words import Boundary, boundary_between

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
