# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts clips into the Streaming protocol's windows, and says whose text a word is.

A word is written after the first window in which it ends. So a window's first four
frames, which the window before it has heard, bring no word. The exception is a
window that starts a session or follows a commit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..augment import decibels
from ..clips import Clip, draw_clip
from ..espeak import Phrase
from ..timeline import HOP, Turn
from ..vocabulary import VOICES

STEP, OVERLAP = 22, 4
FRAMES = STEP + OVERLAP
MAX_WINDOW_WORDS = 15


class Word(NamedTuple):
    frame: int
    """Of the window, in which the word ends."""
    word: int
    voice: int


def draw_live_clip(rng: np.random.Generator, phrases: Sequence[Phrase]) -> Clip:
    """The audio between two commits, at whatever loudness it was recorded."""
    cast = rng.choice(len(VOICES), rng.choice([1, 2, 2, 3, 3]), replace=False).tolist()
    chosen = [phrase for phrase in phrases if phrase.turn.voice in cast]
    clip = draw_clip(rng, chosen, turn_counts=(1, 2, 4, 6, 8, 8))
    if clip.turns:
        level = rng.uniform(-24, 6) if rng.random() < 0.6 else rng.uniform(-6, 3)
    else:
        level = rng.uniform(-70, -12)
    return replace(clip, audio=np.clip(clip.audio * decibels(level), -1, 1))


def _after(turn: Turn, offset: int) -> Turn:
    """What is left of a turn from sample `offset` on, counted from there."""
    start = max(turn.start, offset)
    ends = [turn.start + end - start for end in turn.ends if turn.start + end >= offset]
    return Turn(turn.voice, turn.words[-len(ends) :], tuple(ends), start - offset)


def tails(clip: Clip) -> list[Clip]:
    """The rest of the clip from the start of each window."""
    return [
        Clip(
            clip.audio[offset:],
            [_after(t, offset) for t in clip.turns if t.start + t.ends[-1] >= offset],
        )
        for offset in range(0, len(clip.audio), STEP * HOP)
    ]


def window_audio(clips: Sequence[Clip]) -> torch.Tensor:
    """(clips, samples): the first window of each, padded with zeros."""
    audio = np.zeros((len(clips), FRAMES * HOP), np.float32)
    for row, clip in zip(audio, clips):
        row[: len(clip.audio)] = clip.audio[: len(row)]
    return torch.from_numpy(audio)


def window_words(clip: Clip) -> list[Word]:
    """The words that end in the clip's first window."""
    return [
        Word(frame, word, turn.voice)
        for turn in clip.turns
        for frame, word in zip(turn.word_frames, turn.words)
        if frame < FRAMES
    ]


def count_ended(words: Sequence[Word]) -> np.ndarray:
    """For each frame of a window, how many of the words have ended."""
    return np.searchsorted([word.frame for word in words], np.arange(FRAMES), "right")
