# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Chooses, as a model loads, between the Triton kernels and plain torch."""

from transformers import PreTrainedConfig

from vllm.logger import init_logger

from ..check import use_kernels
from ..modules import VibeVoiceAsrBlock
from ..tower import TiledAudioTower

logger = init_logger(__name__)


def choose_kernels(tower: TiledAudioTower, config: PreTrainedConfig) -> None:
    """Give a loaded tower the kernels on an NVIDIA GPU, if they are right there."""
    blocks = (m for m in tower.modules() if isinstance(m, VibeVoiceAsrBlock))
    is_compiled = any(block.is_compiled for block in blocks)
    if is_compiled or not getattr(config, "audio_encoder_kernels", True):
        setting = "compile_mm_encoder" if is_compiled else "audio_encoder_kernels"
        logger.info("The audio encoders use no Triton kernels, because of %s.", setting)
        return
    try:
        use_kernels(tower)
    except Exception:
        logger.warning(
            "The audio encoders' Triton kernels failed their check, so the encoders "
            "use plain torch, which is slower.",
            exc_info=True,
        )
    else:
        logger.info("The audio encoders use Triton kernels, which passed their check.")
