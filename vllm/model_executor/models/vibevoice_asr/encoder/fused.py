# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An encoder's forward pass on the Triton kernels, and the sizes of their programs.

The sizes keep a program within a GPU's registers and shared memory. They have not
been tuned on a GPU.
"""

import torch
from torch import nn

from vllm.triton_utils import triton

from .batch import AudioBatch
from .encoder import TiledForward, VibeVoiceAsrEncoder
from .kernels import block_kernel, conv_kernel
from .modules import CausalConv, Stage, VibeVoiceAsrBlock
from .ops import add_scaled
from .tiling import Tiling

# Past this width, a program's registers do not hold enough rows to pay for reading
# the feed-forward weights, so those products are left to torch.
_MAX_FUSED_WIDTH = 128

Layer = CausalConv | VibeVoiceAsrBlock


def _padded(size: int) -> int:
    """The least size of a block that holds `size`, and that Triton can multiply."""
    return max(16, triton.next_power_of_2(size))


class FusedForward(TiledForward):
    """A pass in which each convolution and each narrow block is one kernel."""

    def __init__(
        self, encoder: VibeVoiceAsrEncoder, batch: AudioBatch, tiling: Tiling | None
    ) -> None:
        super().__init__(encoder, batch, tiling)
        # Made on the device, as copying a list from the host would wait for it.
        device = self._weight.device
        steps = torch.arange(max(batch.lengths), dtype=torch.int32, device=device)
        self._offsets = torch.cat([steps[:length] for length in batch.lengths])
        # Every layer's first tail. No tail is as long as the longest window.
        convs = [encoder.head, *(stage.conv for stage in self._stages)]
        self._zeros = self._weight.new_zeros(
            max(layer.conv.weight.shape[1:].numel() for layer in convs)
        )
        self._kernel_tails: dict[nn.Module, torch.Tensor] = {}

    def _run(
        self, module: nn.Module, x: torch.Tensor, stage: int, frames: range
    ) -> torch.Tensor:
        if isinstance(module, CausalConv):
            return self._run_layer(module, x, stage, frames)
        assert isinstance(module, Stage)
        x = self._run_layer(module.conv, x, stage, frames)
        for block in module.blocks:
            x = self._run_layer(block, x, stage, frames)
        return x

    def _run_layer(
        self, layer: Layer, x: torch.Tensor, stage: int, frames: range
    ) -> torch.Tensor:
        rows_per_frame = self._encoder.rows_per_frame[stage]
        # With `stride` rows folded into one, a convolution has a stride of 1.
        x = x.view(len(frames) * rows_per_frame, -1)
        tail = self._kernel_tails.get(layer, self._zeros)
        self._kernel_tails[layer] = x.new_empty(layer.context, x.shape[1])
        tile = dict(
            tail=tail,
            next_tail=self._kernel_tails[layer],
            offsets=self._offsets[frames.start : frames.stop],
            num_rows=len(x),
            WIDTH=x.shape[1],
            CONTEXT=layer.context,
            ROWS_PER_FRAME=rows_per_frame,
        )
        if isinstance(layer, CausalConv):
            return _conv(layer.conv, x, tile)
        return _block(layer, x, tile)


def _conv(conv: nn.Conv1d, x: torch.Tensor, tile: dict[str, object]) -> torch.Tensor:
    out = x.new_empty(len(x), conv.out_channels)
    # Float32 is multiplied without tensor cores, which takes more registers.
    block_rows = 128 if x.itemsize == 2 else 64
    block_outputs = min(_padded(conv.out_channels), block_rows)
    parts = triton.cdiv(conv.out_channels, block_outputs)
    conv_kernel[(triton.cdiv(len(x), block_rows) * parts,)](
        x,
        **tile,
        out=out,
        # This copies nothing, as the weight has its channels last in memory.
        weight=conv.weight.mT.contiguous(),
        bias=conv.bias,
        OUTPUTS=conv.out_channels,
        BLOCK_ROWS=block_rows,
        BLOCK_WIDTH=min(_padded(x.shape[1]), 32),
        BLOCK_OUTPUTS=block_outputs,
        num_warps=8,
        num_stages=3,
    )
    return out


def _block(
    block: VibeVoiceAsrBlock, x: torch.Tensor, tile: dict[str, object]
) -> torch.Tensor:
    up, down = block.ffn.linear1, block.ffn.linear2
    out, block_width = torch.empty_like(x), _padded(block.width)
    if block.width <= _MAX_FUSED_WIDTH:
        ffn_input, block_rows = None, 128 if x.itemsize == 2 else 32
    else:
        ffn_input, block_rows = torch.empty_like(x), triton.cdiv(4096, block_width)
    block_kernel[(triton.cdiv(len(x), block_rows),)](
        x,
        **tile,
        out=out,
        ffn_input=ffn_input,
        norm=block.norm.weight,
        mixer=block.mixer.conv.weight,
        mixer_bias=block.mixer.conv.bias,
        gamma=block.gamma,
        ffn_norm=block.ffn_norm.weight,
        up=up.weight,
        up_bias=up.bias,
        down=down.weight,
        down_bias=down.bias,
        ffn_gamma=block.ffn_gamma,
        HIDDEN=up.out_features,
        EPS=block.norm.eps,
        BLOCK_ROWS=block_rows,
        BLOCK_WIDTH=block_width,
        BLOCK_HIDDEN=32,
        num_warps=8,
        num_stages=2,
        # Otherwise the assembler may spill, to fit one more program on a processor.
        maxnreg=255,
    )
    if ffn_input is None:
        return out
    return add_scaled(out, block.ffn(ffn_input), block.ffn_gamma)
