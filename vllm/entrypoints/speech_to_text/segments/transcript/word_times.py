# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times without a model: the audio's pauses are matched to the text's breaks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from vllm.model_executor.models.interfaces_segments import Segment, TimedWord

from .words import Boundary, boundary_between, split_words, spoken_length

_FRAME_S = 0.01
_LETTER_S = 0.07
_SHORTEST_PAUSE_S = 0.12
_PAUSE_DB = 22.0
"""How far a pause is below the loud frames, unless noise fills it."""

# Costs are in the units of a negative log-likelihood.
_PAUSE_COSTS = {Boundary.WORD: 4.0, Boundary.CLAUSE: 0.0, Boundary.SENTENCE: -2.0}
_UNMATCHED_COST_PER_S = 20.0
_CLEAR_PAUSE_S = 0.4
"""A shorter pause says less about the text: it may be a consonant."""
# The rate of speech varies over any stretch, and more over a short one.
_RATE_VARIANCE = 0.01
_LENGTH_VARIANCE_S = 0.03
_SLACK_S = 0.15
_FINAL_LENGTHENING = 3.0
"""How much longer, in letters, the last word of a clause is drawn out."""

# The search for a pause's place is bounded: to this many word boundaries, and to
# this many pauses back for the one that was matched before it.
_CANDIDATES = 48
_LOOK_BACK = 6


def find_sounds(audio: np.ndarray, sample_rate: int, text: str) -> np.ndarray:
    """The start and end, in seconds, of each stretch between pauses: [sounds, 2].

    The `text` tells how much of the audio is speech: it may be one word in a minute.
    """
    size = max(1, round(sample_rate * _FRAME_S))
    frames = audio[: len(audio) // size * size].reshape(-1, size)
    if not len(frames):
        return np.empty((0, 2))
    # Each frame's variance, without a copy of the audio.
    power = np.einsum("ij,ij->i", frames, frames) / size - frames.mean(axis=1) ** 2
    level = 10 * np.log10(np.fmax(power, 1e-12))
    noise = np.percentile(level, 5)
    # The loud frames are the top twentieth of the speech, and more than a click.
    speech = min(len(level), spoken_length(text) * _LETTER_S / _FRAME_S)
    loud = np.sort(level)[-min(len(level), max(10, round(speech / 20)))]
    threshold = max(loud - _PAUSE_DB, min(noise + 3, loud - 8), -100)
    changes = np.diff(level > threshold, prepend=False, append=False)
    edges = np.flatnonzero(changes) * (size / sample_rate)
    short = 1 + 2 * np.flatnonzero(edges[2::2] - edges[1:-1:2] < _SHORTEST_PAUSE_S)
    return np.delete(edges, np.r_[short, short + 1]).reshape(-1, 2)


def _stretch_cost(heard: np.ndarray | float, expected: np.ndarray) -> np.ndarray:
    """How unlikely it is that words of `expected` seconds took `heard` seconds."""
    padded = np.maximum(expected, 0) + _SLACK_S
    variance = _RATE_VARIANCE + _LENGTH_VARIANCE_S / padded
    cost = np.log((heard + _SLACK_S) / padded) ** 2 / (2 * variance)
    return np.where(expected < 0, np.inf, cost)


def _match_pauses(
    heard: np.ndarray, pauses: np.ndarray, expected: np.ndarray, costs: np.ndarray
) -> list[tuple[int, int]]:
    """Give pauses the word boundaries that keep the rate of speech most even.

    Args:
        heard: Seconds of sound before each pause. The start and the end of the
            speech count as pauses.
        pauses: How long each pause lasts.
        expected: Seconds of sound before each word boundary at an even rate.
        costs: What a pause costs at each word boundary.

    Returns:
        Pairs of a pause and its boundary, from the start to the end.

    """
    count, width = len(heard), min(_CANDIDATES, len(expected))
    # Leaving a pause inside a word costs what matching it saves.
    savings = _UNMATCHED_COST_PER_S * np.minimum(pauses, 1.0)
    clarity = np.minimum(pauses / _CLEAR_PAUSE_S, 1.0) ** 2
    # For each pause and candidate: its boundary, the cost of the best way there,
    # and the index, in these arrays when flat, of the match before it.
    boundary = np.zeros((count, width), np.intp)
    best = np.full((count, width), np.inf)
    previous = np.zeros((count, width), np.intp)
    best[0, 0] = 0
    finish = best + _stretch_cost(heard[-1], expected[-1])
    for k in range(1, count - 1):
        # Look around where the likeliest match of the last pause leads.
        said = expected[boundary[k - 1, finish[k - 1].argmin()]]
        centre = np.searchsorted(expected, said + heard[k] - heard[k - 1])
        first = min(max(0, centre - width // 2), len(expected) - width)
        boundary[k] = here = np.arange(first, first + width)
        back = slice(max(0, k - _LOOK_BACK), k)
        ways = best[back, :, None] + _stretch_cost(
            heard[k] - heard[back, None, None],
            expected[here] - expected[boundary[back], None],
        )
        ways = ways.reshape(-1, width)
        previous[k] = back.start * width + ways.argmin(axis=0)
        best[k] = ways.min(axis=0) + clarity[k] * costs[here] - savings[k]
        finish[k] = best[k] + _stretch_cost(
            heard[-1] - heard[k], expected[-1] - expected[here]
        )
    matches = [(count - 1, len(expected) - 1)]
    at = int(finish.argmin())
    while at:
        matches.append((at // width, int(boundary.flat[at])))
        at = int(previous.flat[at])
    return [(0, 0), *reversed(matches)]


def spread_words(
    words: Sequence[str], sounds: np.ndarray, start: float, end: float
) -> np.ndarray:
    """Times for `words` in the `sounds` between `start` and `end`: [words, 2]."""
    sounds = sounds[(sounds[:, 1] > start) & (sounds[:, 0] < end)].clip(start, end)
    if not len(sounds):
        sounds = np.array([[start, max(start, end)]])

    boundaries = [boundary_between(*pair) for pair in pairwise(words)]
    lengths = np.array([spoken_length(word) for word in words])
    lengths += _FINAL_LENGTHENING * np.array([*boundaries, Boundary.SENTENCE], bool)

    # Times are first found on a clock that stands still in pauses.
    heard = np.r_[0, np.cumsum(sounds[:, 1] - sounds[:, 0])]
    expected = np.r_[0, np.cumsum(lengths)]
    expected *= heard[-1] / expected[-1]
    matches = _match_pauses(
        heard,
        np.r_[0, sounds[1:, 0] - sounds[:-1, 1], 0],
        expected,
        np.r_[0, [_PAUSE_COSTS[boundary] for boundary in boundaries], 0],
    )
    paused = sounds[:, 0] - heard[:-1]
    times = np.empty((len(words), 2))
    for (k, first), (m, last) in pairwise(matches):
        span = expected[first : last + 1]
        edges = np.interp(span, span[[0, -1]], heard[[k, m]])
        # At a pause, a word starts after it and ends before it.
        inner = heard[k + 1 : m]
        after = k + inner.searchsorted(edges[:-1], "right")
        before = k + inner.searchsorted(edges[1:], "left")
        times[first:last, 0] = edges[:-1] + paused[after]
        times[first:last, 1] = edges[1:] + paused[before]
    return times


def on_recording_clock(times: np.ndarray, segment: Segment) -> list[list[float]]:
    """Times from the segment's start, to the millisecond, in order and within it."""
    times = np.maximum.accumulate((segment.start + times).ravel().round(3))
    return times.clip(segment.start, segment.end).reshape(-1, 2).tolist()


def estimate_word_times(
    segment: Segment, audio: np.ndarray, sample_rate: int
) -> tuple[TimedWord, ...]:
    """The segment's words, timed by the pauses in its mono `audio`.

    The times are on the recording's clock, in order and within the segment. Audio
    that is empty or silent spreads the words over the whole segment.
    """
    if not (words := split_words(segment.text)):
        return ()
    sounds = find_sounds(audio, sample_rate, segment.text)
    times = spread_words(words, sounds, 0, segment.end - segment.start)
    return tuple(
        TimedWord(word, start, end)
        for word, (start, end) in zip(words, on_recording_clock(times, segment))
    )
