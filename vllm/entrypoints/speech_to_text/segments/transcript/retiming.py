# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fits stored word times to a segment whose text may have been edited since."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from .segment import Segment, TimedWord
from .word_times import spread_words
from .words import split_words

# Word times are stored to the millisecond.
_ROUNDING_S = 0.001


class StoredWord(NamedTuple):
    word: TimedWord
    speaker: str | None
    channel: int | None


def _retime(segment: Segment, stored: Sequence[TimedWord]) -> tuple[TimedWord, ...]:
    """Unchanged words keep their times. New ones take those of what they replace."""
    texts = split_words(segment.text)
    old, new = [word.text for word in stored], [text.strip() for text in texts]
    words: list[TimedWord] = []
    for change, i, j, first, last in SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if change == "equal":
            words += [
                replace(w, text=t) for w, t in zip(stored[i:j], texts[first:last])
            ]
        elif j - i == last - first:
            words += [
                TimedWord(t, w.start, w.end)
                for w, t in zip(stored[i:j], texts[first:last])
            ]
        elif last > first:
            if j > i:
                start, end = stored[i].start, stored[j - 1].end
            else:
                start = words[-1].end if words else segment.start
                end = stored[j].start if j < len(stored) else segment.end
            times = spread_words(texts[first:last], np.empty((0, 2)), start, end)
            words += [
                TimedWord(t, *s)
                for t, s in zip(texts[first:last], times.round(3).tolist())
            ]
    edges = np.maximum.accumulate(
        [t for word in words for t in (word.start, word.end)] or [0]
    )
    edges = edges.clip(segment.start, segment.end).tolist()
    return tuple(
        replace(word, start=start, end=end)
        for word, start, end in zip(words, edges[::2], edges[1::2])
    )


def attach_words(
    segments: Sequence[Segment], stored: Sequence[StoredWord]
) -> list[Segment]:
    """Give each segment its words. They are found by their times, as segments may
    have been split, joined or deleted."""
    order = sorted(range(len(stored)), key=lambda index: stored[index].word.start)
    starts = [stored[index].word.start for index in order]
    timed = []
    for segment in segments:
        first = bisect_left(starts, segment.start - _ROUNDING_S)
        last = bisect_right(starts, segment.end + _ROUNDING_S)
        near = [
            entry
            for entry in map(stored.__getitem__, sorted(order[first:last]))
            if entry.channel == segment.channel
            and entry.word.end <= segment.end + _ROUNDING_S
        ]
        # Where people talk at once, the speaker tells their words apart.
        own = [entry for entry in near if entry.speaker == segment.speaker]
        words = [
            entry.word
            for entry in (
                own if 2 * len(own) > len(split_words(segment.text)) else near
            )
        ]
        timed.append(replace(segment, words=_retime(segment, words)))
    return timed
