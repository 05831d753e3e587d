# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fused kernels for the narrow stages, where memory traffic takes the time.

`Stage` is the reference that they must equal.
"""

from itertools import pairwise

import torch

from .modules import Stage, VibeVoiceAsrBlock
from .ops import ONEDNN_DTYPES, as_image, linear
from .tiling import Tile

# Where oneDNN has a kernel that adds a convolution to its destination.
_IS_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class _FusedBlock:
    """A narrow block for x86 CPUs: in place, with half the passes over memory.

    The norms' weights and the layer scales are folded into copies of the weights
    beside them, and oneDNN adds each branch straight to the residual. The copies
    are small and last for one forward pass, so the parameters stay as loaded.
    """

    def __init__(self, block: VibeVoiceAsrBlock) -> None:
        conv, up, down = block.mixer.conv, block.ffn.linear1, block.ffn.linear2
        assert conv.bias is not None and block.norm.eps is not None
        # `_normalize` divides by the root of the sum, not of the mean.
        root = block.width**0.5
        self._eps = torch.tensor(block.width * block.norm.eps, dtype=torch.float32)
        # The scales are in float32, so that a BF16 weight is rounded only once.
        scale = root * block.norm.weight.float() * block.gamma
        self._mixer = (conv.weight * scale[:, None, None]).to(conv.weight)[:, None]
        self._mixer_bias = conv.bias * block.gamma
        self._up = (up.weight * (root * block.ffn_norm.weight.float())).to(up.weight)
        self._up_bias = up.bias
        self._down = (down.weight * block.ffn_gamma[:, None])[:, :, None, None]
        self._down_bias = down.bias * block.ffn_gamma
        self._tail = conv.weight.new_zeros(block.context, block.width)

    @staticmethod
    def is_supported(block: VibeVoiceAsrBlock) -> bool:
        weight = block.gamma
        return (
            _IS_X86
            and weight.is_cpu
            and weight.dtype in ONEDNN_DTYPES
            and bool(torch.backends.mkldnn.enabled)
            and block.is_narrow
            and not (block.is_compiled or torch.is_grad_enabled())
        )

    def _normalize(self, x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = torch.addcmul(self._eps, norm, norm).rsqrt_()
        return torch.mul(x, scale.to(x.dtype), out=out)

    @staticmethod
    def _add_convolved(
        x: torch.Tensor,
        source: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        groups: int,
    ) -> None:
        shape = [0, 0], [1, 1], [1, 1], groups  # Padding, stride, dilation.
        post_ops = "add", None, None, (), None
        torch.ops.mkldnn._convolution_pointwise_.binary(
            as_image(x), as_image(source), weight, bias, *shape, *post_ops
        )

    def forward_(
        self, x: torch.Tensor, scratch: torch.Tensor, starts: list[int]
    ) -> None:
        """Write the block's output over `x`. `scratch` has `context` more rows."""
        context, width = self._tail.shape
        normed = self._normalize(x, out=scratch[context:])
        for start, stop in pairwise(sorted({0, *starts, len(x)})):
            # This overwrites the end of the previous recording, already convolved.
            source = scratch[start : context + stop]
            source[:context] = 0 if start in starts else self._tail
            self._add_convolved(
                x[start:stop], source, self._mixer, self._mixer_bias, width
            )
        self._tail.copy_(scratch[len(x) :])
        hidden = linear(self._normalize(x, normed), self._up, self._up_bias, gelu=True)
        self._add_convolved(x, hidden, self._down, self._down_bias, 1)


class FusedStage:
    """Stands in for a `Stage` during one forward pass."""

    def __init__(self, stage: Stage) -> None:
        self._conv = stage.conv
        self._context = stage.blocks[0].context
        self._blocks = [_FusedBlock(block) for block in stage.blocks]

    @staticmethod
    def is_supported(stage: Stage) -> bool:
        return bool(stage.blocks) and all(map(_FusedBlock.is_supported, stage.blocks))

    def __call__(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        x = self._conv(x, tile)
        scratch = x.new_empty(self._context + len(x), x.shape[1])
        for block in self._blocks:
            block.forward_(x, scratch, tile.starts)
        return x
