# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs an encoder's layers as vLLM's native ops, from `csrc/cpu/convnext/`.

They are for x86 CPUs, and exist once vLLM has loaded its CPU kernels. Anywhere
else a layer runs its formula in plain torch, which is their reference.
"""

import torch
from torch import nn

from .encoder import TiledForward
from .modules import CausalConv, Stage, VibeVoiceAsrBlock
from .tiling import Tile


def supported_isas() -> list[str]:
    """The instruction sets that the ops can use on this CPU, the fastest last."""
    # Unlike the CPU's flags, this follows ATEN_CPU_CAPABILITY.
    isas = {"AVX2": ["avx2"], "AVX512": ["avx2", "avx512"]}.get(
        torch.backends.cpu.get_cpu_capability(), []
    )
    if "avx512" in isas and torch.cpu.get_capabilities().get("avx512_bf16"):
        isas.append("avx512_bf16")
    return isas


ISA = next(reversed(supported_isas()), None)

# Torch multiplies BF16 with AMX, which has several times the peak of AVX-512. The
# ops then keep only the layers whose time goes to GELU and memory traffic.
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
_MAX_WIDTH_WITH_AMX = 64


def is_loaded() -> bool:
    return hasattr(torch.ops._C, "convnext_block")


def _can_run(x: torch.Tensor, width: int) -> bool:
    """Whether a native op should run a layer of `width` outputs on `x`."""
    if not x.is_cpu or ISA is None or torch.is_grad_enabled() or not is_loaded():
        return False
    if x.dtype == torch.bfloat16:
        return not _HAS_AMX or width <= _MAX_WIDTH_WITH_AMX
    return x.dtype == torch.float32


class NativeForward(TiledForward):
    """A pass in which each convolution and each block is one op, where it can be."""

    def _run(
        self, module: nn.Module, x: torch.Tensor, stage: int, frames: range
    ) -> torch.Tensor:
        tile = self._tile(stage, frames)
        if isinstance(module, CausalConv):
            return _conv(module, x, tile)
        assert isinstance(module, Stage)
        x = _conv(module.conv, x, tile)
        for block in module.blocks:
            x = _block(block, x, tile)
        return x


def _conv(layer: CausalConv, x: torch.Tensor, tile: Tile) -> torch.Tensor:
    if not _can_run(x, layer.conv.out_channels):
        return layer(x, tile)
    x = x.view(len(x) // layer.stride, -1)
    weight, bias = layer.conv.weight.mT.flatten(1), layer.conv.bias
    tail = tile.tail(layer, x, layer.context)
    return torch.ops._C.convnext_conv(x, tail, tile.starts, weight, bias, ISA)


def _block(block: VibeVoiceAsrBlock, x: torch.Tensor, tile: Tile) -> torch.Tensor:
    if block.is_compiled or not _can_run(x, block.width):
        return block.forward_tile(x, tile)
    mixer, up, down = block.mixer.conv, block.ffn.linear1, block.ffn.linear2
    return torch.ops._C.convnext_block(
        x,
        tile.tail(block, x, block.context),
        tile.starts,
        norm=block.norm.weight,
        mixer=mixer.weight,
        mixer_bias=mixer.bias,
        gamma=block.gamma,
        ffn_norm=block.ffn_norm.weight,
        up=up.weight,
        up_bias=up.bias,
        down=down.weight,
        down_bias=down.bias,
        ffn_gamma=block.ffn_gamma,
        eps=block.norm.eps,
        isa=ISA,
    )
