# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Encodes clips once, cuts them into turns, and splices new conversations from those.

A frame describes the turn that it lies in and hardly the one before. So any turn can
follow any other, and the decoder meets new orders and times at every step, without
the cost of running the encoders.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from .clips import Clip, draw_clip, waveforms
from .espeak import Phrase
from .latents import encode
from .model import Model
from .optimize import save_whole
from .timeline import HOP, MAX_FRAMES, Turn, count_frames
from .vocabulary import MAX_TURNS

_BATCH, _POOL = 4, 128
_TURN_ODDS = (0.06, 0.13, 0.14, 0.19, 0.22, 0.26)


@dataclass(frozen=True)
class Stretch:
    """Encoded audio."""

    latents: np.ndarray
    """(frames, channels)"""
    samples: int
    turns: list[Turn]


def join(stretches: Sequence[Stretch]) -> Stretch:
    turns: list[Turn] = []
    offset = samples = 0
    for stretch in stretches:
        turns += [turn.shifted(offset) for turn in stretch.turns]
        samples = offset + stretch.samples
        offset += len(stretch.latents) * HOP
    return Stretch(np.concatenate([s.latents for s in stretches]), samples, turns)


@dataclass
class Stock:
    """The pieces of conversations."""

    empty: list[Stretch] = field(default_factory=list)
    """Whole clips without speech."""
    leads: list[Stretch] = field(default_factory=list)
    """What comes before a first turn."""
    inner: list[Stretch] = field(default_factory=list)
    """A turn and the pause before the next."""
    final: list[Stretch] = field(default_factory=list)
    """A last turn and the rest of its clip."""

    def add(self, clip: Clip, latents: np.ndarray) -> None:
        samples = len(clip.audio)
        cuts = [0, *(turn.first_frame for turn in clip.turns), count_frames(samples)]
        for index, (start, stop) in enumerate(pairwise(cuts)):
            turns = [clip.turns[index - 1].shifted(-start * HOP)] if index else []
            length = min(samples, stop * HOP) - start * HOP
            is_last = index == len(clip.turns)
            if turns:
                kind = self.final if is_last else self.inner
            else:
                kind = self.empty if is_last else self.leads
            kind.append(Stretch(latents[start:stop], length, turns))

    def save(self, path: Path) -> None:
        rows = [
            (kind, torch.tensor(s.latents), s.samples, list(map(astuple, s.turns)))
            for kind, stretches in vars(self).items()
            for s in stretches
        ]
        save_whole(rows, path)

    @classmethod
    def load(cls, path: Path) -> "Stock":
        stock = cls()
        for kind, latents, samples, turns in torch.load(path, weights_only=True):
            stretch = Stretch(latents.numpy(), samples, [Turn(*t) for t in turns])
            getattr(stock, kind).append(stretch)
        return stock

    def _choose_kinds(
        self, rng: np.random.Generator, turns: int
    ) -> list[list[Stretch]]:
        if turns == 0:
            return [self.empty] * rng.choice([1, 1, 1, 3, 6, 10])
        if rng.random() < 0.88:
            return [self.leads, *[self.inner] * (turns - 1), self.final]
        # A long time without speech: before, between or after the turns.
        kinds = [self.leads, *[self.inner] * turns]
        at = rng.integers(len(kinds) + 1)
        return kinds[:at] + [self.empty] * rng.integers(1, 9) + kinds[at:]

    def draw(self, rng: np.random.Generator) -> Stretch:
        turns = rng.choice(MAX_TURNS + 1, p=_TURN_ODDS)
        while True:
            kinds = self._choose_kinds(rng, turns)
            whole = join([kind[rng.integers(len(kind))] for kind in kinds])
            if len(whole.latents) <= MAX_FRAMES:
                return whole


@torch.no_grad()
def encode_stock(
    model: Model, phrases: Sequence[Phrase], clips: int, rng: np.random.Generator
) -> Stock:
    stock = Stock()
    with tqdm(desc="Encoding", total=clips) as progress:
        for done in range(0, clips, _POOL):
            pool = [draw_clip(rng, phrases) for _ in range(min(_POOL, clips - done))]
            pool.sort(key=lambda clip: len(clip.audio))
            for start in range(0, len(pool), _BATCH):
                batch = pool[start : start + _BATCH]
                for clip, latents in zip(batch, encode(model, waveforms(batch))):
                    stock.add(clip, latents.numpy())
                progress.update(len(batch))
    if not (stock.empty and stock.inner):
        raise ValueError(f"{clips} clips are too few to hold every kind of piece.")
    return stock
