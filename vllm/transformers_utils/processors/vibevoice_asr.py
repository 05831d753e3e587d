# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR's audio front end, and how long a recording may be."""

import math
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from vllm.exceptions import VLLMValidationError
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

if TYPE_CHECKING:
    from vllm.config import ModelConfig

# Context kept for the prompt's text, which is 61 tokens with no hotwords.
_TEXT_TOKENS = 128


@lru_cache
def _checkpoint_settings(model: str, revision: str | None) -> dict[str, Any]:
    processor = get_hf_file_to_dict("processor_config.json", model, revision) or {}
    extractor = get_hf_file_to_dict("preprocessor_config.json", model, revision) or {}
    return {**extractor, **processor, **processor.get("feature_extractor", {})}


@dataclass(frozen=True)
class VibeVoiceAsrAudioProcessor:
    """Settings that Transformers' feature extractor has too go by its names."""

    hop_length: int
    chunk_length: float = 3660
    """The longest recording, in seconds."""
    sampling_rate: int = 24000
    normalize_audio: bool = True
    target_dB_FS: float = -25
    eps: float = 1e-6
    item_length: float = 60
    """The seconds of a recording that the engine encodes as one item. A step cannot
    take less, and each further item repeats the encoders' left context."""

    def __post_init__(self) -> None:
        for name in ("chunk_length", "item_length"):
            seconds = getattr(self, name)
            if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
                raise ValueError(
                    f"{name} must be a positive number of seconds, not {seconds!r}."
                )

    @classmethod
    def from_model_config(cls, config: "ModelConfig") -> Self:
        """Reads the checkpoint, then `--mm-processor-kwargs`, but never a request."""
        overrides = config.get_multimodal_config().mm_processor_kwargs or {}
        settings: dict[str, Any] = {
            **_checkpoint_settings(config.model, config.revision),
            **overrides,
            "hop_length": config.hf_config.acoustic_tokenizer_encoder_config.hop_length,
        }
        names = {field.name for field in fields(cls)}
        return cls(**{name: settings[name] for name in names & settings.keys()})

    def num_frames(self, num_samples: int) -> int:
        return -(-num_samples // self.hop_length)

    @property
    def item_frames(self) -> int:
        return self.num_frames(math.ceil(self.item_length * self.sampling_rate))

    def __call__(self, audio: np.ndarray) -> torch.Tensor:
        """Scale a whole mono recording to the trained loudness."""
        if not len(audio):
            raise VLLMValidationError("The audio has no samples.", parameter="audio")
        peak = max(float(audio.max()), -float(audio.min()))
        if not math.isfinite(peak):
            raise VLLMValidationError(
                "The audio has samples that are not finite (NaN or infinity).",
                parameter="audio",
            )

        gain = 1.0
        if self.normalize_audio:
            # In float64, where an hour's sum keeps its digits. This makes no copy.
            energy = np.einsum("i,i", audio, audio, dtype=np.float64)
            rms = math.sqrt(energy / len(audio))
            gain = 10 ** (self.target_dB_FS / 20) / (rms + self.eps)
            if gain * peak > 1:
                gain /= gain * peak + self.eps
        return torch.from_numpy(np.multiply(audio, gain, dtype=np.float32))


@dataclass(frozen=True)
class LongestRecording:
    """The longest recording that the model takes, and the setting that says so."""

    samples: int
    seconds: float
    setting: str

    @classmethod
    def of(cls, config: "ModelConfig", seq_len: int | None = None) -> Self:
        """Keep the result only once the engine has started: `max_model_len` shrinks
        to fit after profiling."""
        processor = VibeVoiceAsrAudioProcessor.from_model_config(config)
        rate = processor.sampling_rate
        chunk_samples = math.ceil(processor.chunk_length * rate)
        frames = max(1, (seq_len or config.max_model_len) - _TEXT_TOKENS)
        limits = {
            "chunk_length in --mm-processor-kwargs": chunk_samples,
            "--max-model-len": frames * processor.hop_length,
        }
        options = config.get_multimodal_config().limit_per_prompt.get("audio")
        if length := getattr(options, "length", None):
            limits["the audio length in --limit-mm-per-prompt"] = length
        setting, samples = min(limits.items(), key=lambda limit: limit[1])
        return cls(samples, samples / rate, setting)
