# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How much audio VibeVoice-ASR takes, in place of vLLM's defaults."""

from typing import TYPE_CHECKING

from vllm.multimodal.media.audio_limits import AudioLimits, OperatorLimits
from vllm.transformers_utils.processors.vibevoice_asr import (
    LongestRecording,
    VibeVoiceAsrAudioProcessor,
)

if TYPE_CHECKING:
    from vllm.config import ModelConfig


def get_audio_limits(config: "ModelConfig") -> AudioLimits:
    """The limits on decoding a file for one pass."""
    longest = LongestRecording.of(config)
    rate = VibeVoiceAsrAudioProcessor.from_model_config(config).sampling_rate
    # Twice an hour of 48 kHz, 24-bit stereo WAV.
    file_mb = 2048
    operator = OperatorLimits.from_env()
    return AudioLimits(rate, longest.seconds, longest.setting, file_mb, operator)
