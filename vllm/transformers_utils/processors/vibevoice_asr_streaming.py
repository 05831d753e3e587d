# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio front end of VibeVoice-ASR-Streaming, which takes a window at a time."""

from dataclasses import dataclass

import numpy as np
import torch

from vllm.exceptions import VLLMValidationError

from .vibevoice_asr import VibeVoiceAsrAudioProcessor


@dataclass(frozen=True)
class VibeVoiceAsrStreamingAudioProcessor(VibeVoiceAsrAudioProcessor):
    chunk_length: float = 480
    """How many seconds of windows the model was designed to have in its context."""
    normalize_audio: bool = False
    chunk_frames: int = 22
    """How far apart windows start."""
    lookahead_frames: int = 4

    @property
    def window_frames(self) -> int:
        return self.chunk_frames + self.lookahead_frames

    @property
    def window_samples(self) -> int:
        return self.window_frames * self.hop_length

    def __call__(self, audio: np.ndarray) -> torch.Tensor:
        """Fill a short window up with zeros."""
        missing = self.window_samples - len(audio)
        if missing < 0:
            raise VLLMValidationError(
                f"An audio item is one window of up to {self.window_samples} samples, "
                f"and this one has {len(audio)}. Send whole recordings to "
                "/v1/audio/transcriptions.",
                parameter="audio",
            )
        return torch.nn.functional.pad(super().__call__(audio), (0, missing))
