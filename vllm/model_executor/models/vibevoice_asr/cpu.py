# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sizes VibeVoice-ASR's engine steps and memory for a CPU.

With vLLM's defaults, a few cores would take over 20 minutes to profile the 7B
decoder, and the KV cache would leave no memory for a long recording.
"""

from typing import TYPE_CHECKING, cast

import torch

from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.transformers_utils.processors.vibevoice_asr import (
    LongestRecording,
    VibeVoiceAsrAudioProcessor,
)
from vllm.utils.cpu_resource_utils import get_allowed_cpu_list
from vllm.utils.math_utils import round_down
from vllm.utils.mem_utils import format_gib

from .defaults import is_replaced_by_plugin

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig

logger = init_logger(__name__)

# About a minute's work for a core that has to emulate BF16.
_STEP_FLOP_PER_CPU = 0.85e12
_TOKEN_MULTIPLE = 64
# The warm-up runs three tokens for each sequence, so it stays shorter than a step.
# Within that, more sequences are better: a batch reads the weights only once.
_TOKENS_PER_SEQ = 4
# Decoded and scaled in the front end. The engine core and the worker each have the
# items, which overlap by 15%.
_WAVEFORM_COPIES = 2 + 2 * 1.15


def _runs_on_cpu(config: "ModelConfig") -> bool:
    return current_platform.is_cpu() and not is_replaced_by_plugin(config)


def get_cpu_batch_limits(config: "ModelConfig") -> tuple[int, int] | None:
    """The most tokens and sequences in a step, for this decoder and these cores."""
    if not _runs_on_cpu(config):
        return None
    decoder = config.hf_text_config
    width = decoder.hidden_size
    layer_weights = width * (2 * width + 3 * decoder.intermediate_size)
    flop_per_token = 2 * decoder.num_hidden_layers * layer_weights
    tokens = int(len(get_allowed_cpu_list()) * _STEP_FLOP_PER_CPU / flop_per_token)
    tokens = max(_TOKEN_MULTIPLE, round_down(tokens, _TOKEN_MULTIPLE))
    return tokens, tokens // _TOKENS_PER_SEQ


def _recording_bytes(config: "ModelConfig", samples: int) -> int:
    """The memory that a recording takes in all processes while it is encoded."""
    frames = VibeVoiceAsrAudioProcessor.from_model_config(config).num_frames(samples)
    # The encoder cache is filled only as it is used, so profiling does not see it.
    value_bytes = cast(torch.dtype, config.dtype).itemsize
    embeddings = frames * config.get_hidden_size() * value_bytes
    return int(_WAVEFORM_COPIES * 4 * samples) + embeddings


def apply_cpu_defaults(vllm_config: "VllmConfig") -> None:
    """Allow memory for the longest recording, of which one item is profiled."""
    if not _runs_on_cpu(vllm_config.model_config):
        return
    longest = LongestRecording.of(vllm_config.model_config)

    cache = vllm_config.cache_config
    if cache.gpu_memory_utilization is None:
        reserved = _recording_bytes(vllm_config.model_config, longest.samples)
        share = reserved / current_platform.get_device_total_memory()
        # If nothing is left, the worker refuses to start and says how much it needs.
        cache.gpu_memory_utilization = max(
            0.01, cache.resolved_gpu_memory_utilization - share
        )
        logger.info(
            "Defaulting --gpu-memory-utilization to %.2f, to keep %s GiB free for a "
            "recording of %d s. For less, lower %s.",
            cache.gpu_memory_utilization,
            format_gib(reserved),
            longest.seconds,
            longest.setting,
        )
