# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Encodes clips once, and strings their windows into new sessions at every step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from tqdm import trange

from ..espeak import Phrase
from ..latents import encode
from ..model import Model
from ..optimize import save_whole
from ..vocabulary import VOICES
from .windows import (
    FRAMES,
    OVERLAP,
    STEP,
    Word,
    draw_live_clip,
    tails,
    window_audio,
    window_words,
)


@dataclass(frozen=True)
class Window:
    latents: np.ndarray
    """(frames, channels)"""
    words: list[Word]
    """Those of its text."""
    ends_in_speech: bool
    """If not, a word in the next window's first frames cannot have been written."""
    recalled: bool = False
    """Whether it stands, with its text, in a context that was rebuilt."""


Run = list[Window]
"""The windows between two commits."""


@torch.no_grad()
def save_runs(
    model: Model,
    phrases: Sequence[Phrase],
    count: int,
    rng: np.random.Generator,
    path: Path,
) -> None:
    runs = []
    for _ in trange(count, desc="Encoding"):
        clips = tails(draw_live_clip(rng, phrases))
        run: list[object] = []
        for clip, latents in zip(clips, encode(model, window_audio(clips))):
            first = OVERLAP if run else 0
            words = [tuple(w) for w in window_words(clip) if w.frame >= first]
            busy = any(
                t.first_frame < FRAMES and t.last_frame >= STEP for t in clip.turns
            )
            run.append((latents, words, busy))
        runs.append(run)
    save_whole(runs, path)


def load_runs(path: Path) -> list[Run]:
    return [
        [Window(x.numpy(), [Word(*w) for w in words], busy) for x, words, busy in run]
        for run in torch.load(path, weights_only=True)
    ]


def voices_of(windows: Sequence[Window]) -> list[int]:
    """In the order of their first words."""
    return list(dict.fromkeys(w.voice for window in windows for w in window.words))


class Sessions:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = [(run, set(voices_of(run))) for run in runs]

    def _draw_run(self, rng: np.random.Generator, cast: set[int]) -> Run:
        """One in which only `cast` speaks, if the stock is large enough to find it."""
        for index in rng.integers(len(self.runs), size=200):
            run, voices = self.runs[index]
            if voices <= cast and bool(voices) == bool(cast):
                break
        return run

    @staticmethod
    def _draw_cast(rng: np.random.Generator) -> set[int]:
        size = rng.choice([1, 2, 2, 3, 3, 3])
        return set(rng.choice(len(VOICES), size, replace=False).tolist())

    def _recall(self, rng: np.random.Generator, most: int) -> list[Window]:
        """A rebuilt context: stray windows, and then the rest of a run."""
        cast = self._draw_cast(rng)
        runs = [self._draw_run(rng, cast) for _ in range(rng.integers(1, most + 1))]
        *strays, latest = (run[rng.integers(len(run)) :] for run in runs)
        recalled = [run[0] for run in (*strays, latest)]
        return [replace(window, recalled=True) for window in recalled] + latest[1:]

    def draw(self, rng: np.random.Generator, length: int) -> list[Window]:
        """Speakers come and go, and some silences last for many windows."""
        rebuilt = length > 2 and rng.random() < 0.3
        windows = self._recall(rng, min(7, length // 2 + 1)) if rebuilt else []
        cast = self._draw_cast(rng)
        while len(windows) < length:
            if rng.random() < 0.12:
                for _ in range(rng.choice([1, 1, 1, 2, 4, 10]) if length > 6 else 1):
                    windows += self._draw_run(rng, set())
            windows += self._draw_run(rng, cast)
            if rng.random() < 0.4:
                cast = self._draw_cast(rng)
        return windows[:length]
