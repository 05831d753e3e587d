# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Trains the miniatures' voice model: `python -m demo.training.voices`.

Its vector is the probability of each of the three voices, so it tells no others apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import soxr
import torch
from torch import nn
from torchaudio.compliance import kaldi

from .augment import degrade, rms
from .command import run
from .espeak import Phrase, render_phrases
from .optimize import Objective, fit
from .timeline import SAMPLE_RATE
from .vocabulary import VOICES

FILE = "voice_model.onnx"
# The server gives a voice model its audio at this rate and loudness.
_RATE, _LOUDNESS = 16_000, 0.05
_BANDS, _WIDTH = 80, 48

# `Recognising.logits`, and a softmax.
_GRAPH = f"""
<ir_version: 8, opset_import: ["" : 13]>
voices (float[N, T, {_BANDS}] features) => (float[N, {len(VOICES)}] vector) {{
    bands = Transpose <perm = [0, 2, 1]> (features)
    first = Conv (bands, first_weight, first_bias)
    first_active = Relu (first)
    second = Conv (first_active, second_weight, second_bias)
    second_active = Relu (second)
    pooled = ReduceMean <axes = [2], keepdims = 0> (second_active)
    logits = Gemm <transB = 1> (pooled, head_weight, head_bias)
    vector = Softmax (logits)
}}
"""
# From these, sherpa-onnx knows which features to compute.
_METADATA = {
    "framework": "3d-speaker",
    "language": "English",
    "sample_rate": str(_RATE),
    "normalize_samples": "1",
    "output_dim": str(len(VOICES)),
}

# Features as (frames, bands), and the voice.
_Example = tuple[torch.Tensor, int]


@dataclass(frozen=True)
class VoiceRecipe:
    """The defaults make the committed model."""

    seed: int = 0
    phrases: int = 1_500
    steps: int = 500


class Recognising(Objective[_Example]):
    batch_size = 32
    pace = 0.3

    def __init__(self, make_phrases: Callable[[], Sequence[Phrase]]) -> None:
        super().__init__()
        self._phrases = cache(make_phrases)
        self.first = nn.Conv1d(_BANDS, _WIDTH, 3)
        self.second = nn.Conv1d(_WIDTH, _WIDTH, 5)
        self.head = nn.Linear(_WIDTH, len(VOICES))

    def draw(self, rng: np.random.Generator) -> _Example:
        phrase = self._phrases()[int(rng.integers(len(self._phrases())))]
        size = int(rng.uniform(0.25, 1) * SAMPLE_RATE)
        start = rng.integers(max(1, len(phrase.pcm) - size))
        audio = np.resize(phrase.pcm[start:], size).astype(np.float32) / 2**15
        audio = soxr.resample(degrade(rng, audio), SAMPLE_RATE, _RATE)
        features = kaldi.fbank(
            torch.tensor(audio * (_LOUDNESS / (rms(audio) + 1e-9)))[None].float(),
            num_mel_bins=_BANDS,
            high_freq=-400,
            snip_edges=False,
        )
        return features, phrase.turn.voice

    def length(self, example: _Example) -> int:
        return len(example[0])

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [self.first.weight, self.second.weight]  # type: ignore[list-item]

    def logits(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.second(self.first(features.mT).relu()).relu().mean(dim=2))

    def forward(self, batch: Sequence[_Example]) -> dict[str, torch.Tensor]:
        frames = min(map(self.length, batch))
        logits = self.logits(torch.stack([features[:frames] for features, _ in batch]))
        voices = torch.tensor([voice for _, voice in batch])
        return {"voice": nn.functional.cross_entropy(logits, voices)}


def train(recipe: VoiceRecipe, work: Path, output: Path) -> list[float]:
    """Adds the model to the checkpoint in `output`, and returns the losses."""
    for folder in (work, output):
        folder.mkdir(parents=True, exist_ok=True)
    seed = recipe.seed
    torch.manual_seed(seed)
    network = Recognising(lambda: render_phrases(recipe.phrases, (seed, 6)))
    state = work / f"voices-{seed}-{recipe.phrases}-{recipe.steps}.pt"
    losses = fit(network, recipe.steps, seed, state)

    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(weight.numpy(), name.replace(".", "_"))
        for name, weight in network.state_dict().items()
    )
    onnx.helper.set_model_props(model, _METADATA)
    onnx.save(model, output / FILE)
    return losses


if __name__ == "__main__":
    run("demo.training.voices", "miniature", VoiceRecipe, train)
