# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The tiled tower under vLLM's settings for compiling and for tensor parallelism."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import nn

from vllm.compilation.decorators import (
    should_torch_compile_mm_encoder,
    support_torch_compile,
)
from vllm.distributed import get_tp_group
from vllm.utils.math_utils import cdiv

from ...vision import is_vit_use_data_parallel
from ..tower import EncoderConfig
from .batch import AudioBatch
from .modules import VibeVoiceAsrBlock
from .tower import TiledAudioTower


@cache
def _compiled_block_class(width: int) -> type[VibeVoiceAsrBlock]:
    """A class for each width, as vLLM stores compiled code by class and method name."""

    def forward(self: VibeVoiceAsrBlock, x: torch.Tensor) -> torch.Tensor:
        return VibeVoiceAsrBlock.forward(self, x)

    name = f"VibeVoiceAsrBlock{width}"
    forward.__qualname__ = f"{name}.forward"
    is_compiled = property(lambda self: not self.do_not_compile)
    members = {"forward": forward, "is_compiled": is_compiled}
    return support_torch_compile(
        dynamic_arg_dims={"x": 0},
        enable_if=should_torch_compile_mm_encoder,
        is_encoder=True,
    )(type(name, (VibeVoiceAsrBlock,), members))


def _make_block(config: EncoderConfig, width: int) -> VibeVoiceAsrBlock:
    if width > VibeVoiceAsrBlock.MAX_COMPILED_WIDTH:
        return VibeVoiceAsrBlock(config, width)
    return _compiled_block_class(width)(config=config, width=width)


class ServedAudioTower(TiledAudioTower):
    def __init__(
        self, acoustic: EncoderConfig, semantic: EncoderConfig, hidden_size: int
    ) -> None:
        super().__init__(acoustic, semantic, hidden_size, _make_block)
        self._is_shared = is_vit_use_data_parallel()

    def embed(self, waveforms: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self._is_shared:
            return super().embed(waveforms)
        # Each tensor rank takes an equal span of frames, even of one recording.
        batch, group = AudioBatch(waveforms, self.hop_length), get_tp_group()
        size = cdiv(len(batch.frames), group.world_size)
        span = batch.frames[group.rank_in_group * size :][:size]
        share = nn.functional.pad(self(batch, span), (0, 0, 0, size - len(span)))
        return group.all_gather(share, dim=0)[: len(batch.frames)].split(batch.lengths)
