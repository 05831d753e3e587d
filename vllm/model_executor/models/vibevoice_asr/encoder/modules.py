# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An encoder's layers: their parameters, and the formula that any device runs."""

from collections.abc import Callable
from functools import reduce
from typing import cast

import torch
import torch.nn.functional as F
from torch import nn

from ..tower import EncoderConfig
from .ops import add_scaled, conv1d
from .tiling import Tile

# In wider stages the matrix products take all the time, and compiling gains nothing.
MAX_NARROW_WIDTH = 256


class CausalConv(nn.Module):
    """A causal convolution, run as one matrix product over its windows."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, stride)
        # The checkpoint's shape, but with the channels last in memory, as in a window.
        self.conv.weight = nn.Parameter(self.conv.weight.mT.contiguous().mT)
        self.stride = stride
        self.context = kernel // stride - 1

    def forward(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        # With `stride` rows folded into one, the convolution has a stride of 1.
        x = x.view(len(x) // self.stride, -1)
        weight, bias = self.conv.weight.mT.flatten(1), self.conv.bias
        inputs, outputs = self.conv.in_channels, self.conv.out_channels
        x, rows = tile.add_context(self, x, self.context)
        if rows is None and x.is_cpu and 1 < inputs < outputs <= MAX_NARROW_WIDTH:
            # Copying so many windows costs more than rearranging so few weights.
            return conv1d(x.view(-1, inputs), self.conv)
        windows = x.unfold(0, self.context + 1, 1).mT.flatten(1)
        windows = windows.contiguous() if rows is None else windows[rows]
        return F.linear(windows, weight, bias)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.is_cpu or torch.compiler.is_compiling():
            return super().forward(x)
        # Torch has no fused kernel for the CPU, and this makes half the passes.
        assert self.eps is not None
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = norm.square_().div_(x.shape[-1]).add_(self.eps).rsqrt_()
        return (x * scale).mul_(self.weight).to(x.dtype)


class DepthwiseConv(nn.Module):
    """`[context + time, width]` to `[time, width]`."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, width, kernel, groups=width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.conv.weight, self.conv.bias
        if torch.compiler.is_compiling():
            # As a sum of shifts, it fuses with the norms on either side.
            length = x.shape[0] - weight.shape[-1] + 1
            taps = enumerate(weight[:, 0].T.float())
            total = reduce(torch.add, (x[i : i + length] * w for i, w in taps))
            return (total + bias).to(x.dtype)
        return conv1d(x, self.conv)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.linear1 = nn.Linear(width, hidden)
        self.linear2 = nn.Linear(hidden, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear2(F.gelu(self.linear1(x)))


class VibeVoiceAsrBlock(nn.Module):
    """A ConvNeXt block, from `[context + time, width]` to `[time, width]`."""

    MAX_COMPILED_WIDTH = MAX_NARROW_WIDTH

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__()
        self.width = width
        self.context = config.kernel_size - 1
        self.norm = RMSNorm(width, config.rms_norm_eps)
        self.mixer = DepthwiseConv(width, config.kernel_size)
        self.gamma = nn.Parameter(torch.empty(width))
        self.ffn_norm = RMSNorm(width, config.rms_norm_eps)
        self.ffn = FeedForward(width, config.ffn_expansion * width)
        self.ffn_gamma = nn.Parameter(torch.empty(width))

    @property
    def is_narrow(self) -> bool:
        return self.width <= self.MAX_COMPILED_WIDTH

    @property
    def is_compiled(self) -> bool:
        return self._compiled_call_impl is not None

    def mix(self, x: torch.Tensor) -> torch.Tensor:
        # The norm keeps zero rows zero, so the context can be added before it.
        return add_scaled(x[self.context :], self.mixer(self.norm(x)), self.gamma)

    def feed_forward(self, x: torch.Tensor) -> torch.Tensor:
        return add_scaled(x, self.ffn(self.ffn_norm(x)), self.ffn_gamma)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.feed_forward(self.mix(x))

    def forward_tile(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        """The block on a tile's `[time, width]`, each recording by itself."""
        x, rows = tile.add_context(self, x, self.context)
        if rows is None:
            return self(x)
        if self.is_narrow:
            # Only `forward` is compiled. The gaps between recordings are few rows
            # here, beside the many of each frame.
            return self(x)[rows]
        return self.feed_forward(self.mix(x)[rows])


BlockFactory = Callable[[EncoderConfig, int], VibeVoiceAsrBlock]


class Stage(nn.Module):
    """A convolution that widens and downsamples, and the blocks of that width."""

    def __init__(self, conv: CausalConv, blocks: list[VibeVoiceAsrBlock]) -> None:
        super().__init__()
        self.conv = conv
        self.stage = nn.ModuleList(blocks)

    @property
    def blocks(self) -> list[VibeVoiceAsrBlock]:
        return cast(list[VibeVoiceAsrBlock], list(self.stage))

    def forward(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        x = self.conv(x, tile)
        for block in self.blocks:
            x = block.forward_tile(x, tile)
        return x
