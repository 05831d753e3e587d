# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times without the audio: each word gets the share that its length suggests."""

from collections.abc import Sequence

import numpy as np

from .segment import Segment, TimedWord
from .words import split_words, spoken_length


def spread_evenly(words: Sequence[str], start: float, end: float) -> np.ndarray:
    """Times for `words` between `start` and `end`: [words, 2]."""
    lengths = np.cumsum([0, *map(spoken_length, words)])
    edges = start + max(0, end - start) * lengths / lengths[-1]
    return np.c_[edges[:-1], edges[1:]]


def on_recording_clock(times: np.ndarray, segment: Segment) -> list[list[float]]:
    """Times from the segment's start, to the millisecond, in order and within it."""
    times = np.maximum.accumulate((segment.start + times).ravel().round(3))
    return times.clip(segment.start, segment.end).reshape(-1, 2).tolist()


def even_word_times(segment: Segment) -> tuple[TimedWord, ...]:
    """The segment's words, spread over all of it."""
    if not (words := split_words(segment.text)):
        return ()
    times = spread_evenly(words, 0, segment.end - segment.start)
    return tuple(
        TimedWord(word, start, end)
        for word, (start, end) in zip(words, on_recording_clock(times, segment))
    )
