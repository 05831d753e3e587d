# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times without a model: the text is fitted to the audio's sounds and pauses."""

from collections.abc import Sequence

import numpy as np

from .even_times import even_word_times, on_recording_clock, spread_evenly
from .letter_sounds import FRAME_S, GAP, score_letters
from .segment import Segment, TimedWord
from .word_search import find_words
from .words import split_words, spoken_length

_FRAME_S = 0.01
_LETTER_S = 0.07
_SHORTEST_PAUSE_S = 0.12
_PAUSE_DB = 22.0
"""How far a pause is below the loud frames, unless noise fills it."""
# The log odds of a letter against a pause, in a sound and outside one.
_IN_SOUND, _OUTSIDE = 1.0, -6.0
# Longer frames let the pace vary more, as it does over a few words.
_SOUND_FRAME_S = 0.04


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


def spread_words(
    words: Sequence[str], sounds: np.ndarray, start: float, end: float
) -> np.ndarray:
    """Times for `words` in the `sounds` between `start` and `end`: [words, 2]."""
    sounds = sounds[(sounds[:, 1] > start) & (sounds[:, 0] < end)].clip(start, end)
    if len(sounds):
        start, end = sounds[0, 0], sounds[-1, 1]
    if len(sounds) < 2:
        return spread_evenly(words, start, end)
    count = max(1, round((end - start) / _SOUND_FRAME_S))
    step = (end - start) / count
    middles = start + step * (np.arange(count) + 0.5)
    is_sound = sounds.ravel().searchsorted(middles) % 2
    scores = np.tile(np.where(is_sound, _IN_SOUND, _OUTSIDE), (GAP + 2, 1))
    scores[-1] = 0
    times = start + step * find_words(words, scores)
    # The word that is nearest to an edge of a sound reaches it.
    for own, edges in zip(times.T, sounds.T):
        nearest = np.abs(own - edges[:, None]).argmin(axis=1)
        is_near = np.abs(own[nearest] - edges) < 3 * step
        own[nearest[is_near]] = edges[is_near]
    return np.maximum.accumulate(times.ravel()).reshape(-1, 2)


def estimate_word_times(
    segment: Segment, audio: np.ndarray, sample_rate: int
) -> tuple[TimedWord, ...]:
    """The segment's words, timed by the sounds in its mono `audio`.

    The times are on the recording's clock, in order and within the segment. Audio
    that is empty or silent spreads the words over the whole segment.
    """
    if not (words := split_words(segment.text)):
        return ()
    if not (scores := score_letters(audio, sample_rate)).size:
        return even_word_times(segment)
    times = FRAME_S * find_words(words, scores)
    return tuple(
        TimedWord(word, start, end)
        for word, (start, end) in zip(words, on_recording_clock(times, segment))
    )
