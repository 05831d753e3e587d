# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Picks a clip of each speaker, and decides from scores who is who."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..audio.windows import Window
from ..transcript.segment import Segment, TimedWord
from ..transcript.word_times import estimate_word_times

# How many of a speaker's segments are looked into.
_CANDIDATES = 6
# Word times are estimates, so a clip cut from a segment is worth less than a
# whole one. One that others talk over is a last resort.
_CUT_WORTH = 0.6
_OVERLAPPED_WORTH = 0.01

# The penalties are on the scale of the scores, which are natural logs of odds.
# A word or two says little about a voice, so it needs better odds to be new.
_SHORT_CLIP_S = 1.0
_SHORT_CLIP_PENALTY = 2.0
# The model told a pass's speakers apart, so two of them are rarely one person.
_SHARING_PENALTY = 4.0


@dataclass(frozen=True)
class Clip:
    """A few seconds of one voice, and what it says."""

    audio: np.ndarray
    seconds: float
    text: str
    quality: float


def _longest_run(
    words: Sequence[TimedWord], others: Sequence[Segment], max_seconds: float
) -> Sequence[TimedWord]:
    """The words in a row, free of `others`, with the most speech that fits."""
    best: Sequence[TimedWord] = ()
    best_seconds, first = 0.0, 0
    for last, word in enumerate(words):
        if any(word.start < other.end and other.start < word.end for other in others):
            first = last + 1
        while first <= last and word.end - words[first].start > max_seconds:
            first += 1
        run = words[first : last + 1]
        if (seconds := sum(w.end - w.start for w in run)) > best_seconds:
            best, best_seconds = run, seconds
    return best


def _clip_of(
    segment: Segment, segments: Sequence[Segment], window: Window, max_seconds: float
) -> Clip:
    def clip(start: float, end: float, text: str, worth: float) -> Clip:
        part = window.between(start, min(end, start + max_seconds))
        # A copy, or the clip would keep its whole window in memory.
        return Clip(part.audio.copy(), part.duration, text, worth * part.duration)

    others = [
        other
        for other in segments
        if other.speaker not in (None, segment.speaker)
        and other.start < segment.end
        and segment.start < other.end
    ]
    if not others and segment.end - segment.start <= max_seconds:
        return clip(segment.start, segment.end, segment.text, 1)
    audio = window.between(segment.start, segment.end).audio
    words = estimate_word_times(segment, audio, window.sample_rate)
    run, worth = _longest_run(words, others, max_seconds), _CUT_WORTH
    if not run:
        run = _longest_run(words, (), max_seconds) or words[:1]
        worth = _OVERLAPPED_WORTH
    text = "".join(word.text for word in run).strip()
    return clip(run[0].start, run[-1].end, text, worth)


def choose_clips(
    segments: Sequence[Segment], window: Window, max_seconds: float
) -> dict[str, Clip]:
    """The best clip of each speaker of a pass, in order of appearance."""

    def promise(segment: Segment) -> float:
        seconds = segment.end - segment.start
        return seconds if seconds <= max_seconds else _CUT_WORTH * max_seconds

    by_speaker: dict[str, list[Segment]] = {}
    for segment in segments:
        if segment.speaker is not None:
            by_speaker.setdefault(segment.speaker, []).append(segment)
    return {
        speaker: max(
            (
                _clip_of(segment, segments, window, max_seconds)
                for segment in heapq.nlargest(_CANDIDATES, own, key=promise)
            ),
            key=lambda clip: clip.quality,
        )
        for speaker, own in by_speaker.items()
    }


def assign_speakers(
    scores: np.ndarray, clips: Sequence[Clip], taken: Sequence[int] = ()
) -> list[int | None]:
    """For each clip, the roster's speaker that it is, or `None` for a new one.

    Args:
        scores: `[clips, roster]`, the log odds of that speaker against a new one.
        clips: The clips that were scored.
        taken: The roster's speakers that the same pass has already matched.

    """
    from scipy.optimize import linear_sum_assignment

    count, size = scores.shape
    as_new = [-_SHORT_CLIP_PENALTY * (clip.seconds < _SHORT_CLIP_S) for clip in clips]
    as_shared = scores.max(axis=1) - _SHARING_PENALTY
    # A clip that gets no speaker to itself takes a column of its own.
    own_columns = np.full((count, count), -np.inf)
    np.fill_diagonal(own_columns, np.maximum(as_new, as_shared))
    gains = np.hstack([scores, own_columns])
    gains[:, list(taken)] = -np.inf
    assigned: list[int | None] = []
    for row, column in zip(*linear_sum_assignment(gains, maximize=True)):
        if column < size:
            assigned.append(int(column))
        elif as_shared[row] > as_new[row]:
            assigned.append(int(scores[row].argmax()))
        else:
            assigned.append(None)
    return assigned
