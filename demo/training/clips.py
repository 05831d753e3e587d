# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Arranges phrases into the clips that the encoders hear."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import VibeVoiceAcousticTokenizerFeatureExtractor

from .augment import decibels, degrade, non_speech
from .espeak import Phrase
from .timeline import HOP, MAX_FRAMES, SAMPLE_RATE, Turn

_FRONT_END = VibeVoiceAcousticTokenizerFeatureExtractor()


@dataclass(frozen=True)
class Clip:
    audio: np.ndarray
    turns: list[Turn]


def _silence(rng: np.random.Generator, shortest: float, usual: float) -> int:
    """A number of samples: mostly under `usual` seconds, now and then far more."""
    longest = 4.0 if rng.random() < 0.04 else usual
    return int(rng.uniform(shortest, longest) * SAMPLE_RATE)


def draw_clip(
    rng: np.random.Generator,
    phrases: Sequence[Phrase],
    turn_counts: Sequence[int] = (1, 2, 3, 3),
) -> Clip:
    """A few turns. Longer conversations are spliced from encoded clips."""
    if rng.random() < 0.1:
        longest = rng.choice([0.2, 2, 2, 6]) * SAMPLE_RATE
        return Clip(non_speech(rng, 1 + int(rng.uniform(0, longest))), [])

    audio = np.zeros(MAX_FRAMES * HOP, np.float32)
    turns: list[Turn] = []
    start = _silence(rng, 0, 0.03 if rng.random() < 0.4 else 0.8)
    for index in rng.integers(len(phrases), size=rng.choice(turn_counts)):
        phrase = phrases[index]
        if start + len(phrase.pcm) > len(audio):
            break
        end = start + len(phrase.pcm)
        audio[start:end] = phrase.pcm * (decibels(rng.uniform(-5, 5)) / 2**15)
        turns.append(phrase.turn.shifted(start))
        start = end + _silence(rng, 0.27, 0.9)
    return Clip(degrade(rng, audio[: end + _silence(rng, 0, 0.7)]), turns)


def waveforms(clips: Sequence[Clip]) -> torch.Tensor:
    """(clips, samples): at the model's loudness, and padded to whole frames."""
    features = _FRONT_END([clip.audio for clip in clips], sampling_rate=SAMPLE_RATE)
    return features["input_values"][:, 0]
