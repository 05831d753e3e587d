# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The first stage: the encoders learn to say, frame by frame, what was just heard."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import nn

from .clips import Clip, draw_clip, waveforms
from .espeak import Phrase
from .latents import encode
from .model import FILTER_BANK, WIDTH, Model, connect, encoders
from .optimize import Objective
from .probes import Fact, Probes
from .timeline import count_frames
from .vocabulary import MAX_WORDS, VOICES, WORDS

_LINGER = 4
"""A turn's labels last for this many frames, counted from its last."""

# Class 0 of every fact means that there is nothing to report.
_FACTS = {
    "word": Fact(1 + len(WORDS), 1.0),  # the last one that has ended
    "previous": Fact(1 + len(WORDS), 0.3),  # the one before it
    "count": Fact(1 + MAX_WORDS, 0.5),  # of words that have ended in this turn
    "boundary": Fact(2, 0.5),  # whether a word ends in this frame
    "voice": Fact(1 + len(VOICES), 0.7),
    "phase": Fact(3 + _LINGER, 0.7),  # onset, speech, then frames since the end
}


def frame_labels(clip: Clip) -> dict[str, np.ndarray]:
    frames = count_frames(len(clip.audio))
    labels = {name: np.zeros(frames + _LINGER, np.int64) for name in _FACTS}
    for turn in clip.turns:
        span = np.arange(turn.first_frame, turn.last_frame + _LINGER)
        count = np.searchsorted(turn.word_frames, span, side="right")
        heard = np.array([0, 0, *np.add(turn.words, 1)])
        labels["word"][span] = heard[count + 1]
        labels["previous"][span] = heard[count]
        labels["count"][span] = count
        labels["boundary"][turn.word_frames] = 1
        labels["voice"][span] = 1 + turn.voice
        labels["phase"][span] = np.maximum(2, 3 + span - turn.last_frame)
        labels["phase"][turn.first_frame] = 1
    return {name: row[:frames] for name, row in labels.items()}


class Hearing(Objective[Clip]):
    batch_size = 8
    facts = _FACTS

    def __init__(self, model: Model, phrases: Callable[[], Sequence[Phrase]]) -> None:
        super().__init__()
        self.model = model
        self.phrases = cache(phrases)  # A finished stage never asks for them.
        self.probes = Probes(WIDTH, self.facts)

    def draw(self, rng: np.random.Generator) -> Clip:
        return draw_clip(rng, self.phrases())

    def length(self, example: Clip) -> int:
        return len(example.audio)

    def hidden_matrices(self) -> list[nn.Parameter]:
        matrices = []
        for encoder in encoders(self.model):
            layers = encoder.conv_layers[FILTER_BANK:]
            matrices += [layer.conv.conv.weight for layer in layers[1:]]
            matrices += [w for w in layers.parameters() if w.ndim == 2]
            matrices.append(encoder.head.conv.weight)
        return matrices

    def forward(self, batch: Sequence[Clip]) -> dict[str, torch.Tensor]:
        # A short word in a long silence reaches the encoders much louder than most.
        gain = 2 ** torch.randn(len(batch), 1).mul(0.7).clamp(min=-0.5)
        latents = encode(self.model, waveforms(batch) * gain)
        return self.probes(connect(self.model, latents), list(map(frame_labels, batch)))
