# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One encoder, and the order in which its stages run their tiles."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from ..tower import EncoderConfig, get_left_context
from .batch import AudioBatch
from .modules import BlockFactory, CausalConv, Stage, VibeVoiceAsrBlock
from .tiling import MAX_CPU_FRAMES, Tile, Tiling, split_evenly


class VibeVoiceAsrEncoder(nn.Module):
    """One encoder. Its parameters have the names that Transformers gives them."""

    def __init__(
        self, config: EncoderConfig, make_block: BlockFactory = VibeVoiceAsrBlock
    ) -> None:
        super().__init__()
        ratios = list(config.downsampling_ratios)
        self.hop_length = math.prod(ratios)
        self.widths = [config.num_filters * 2**i for i in range(len(config.depths))]
        self.rows_per_frame = [math.prod(ratios[i:]) for i in range(len(self.widths))]

        convs = [CausalConv(1, self.widths[0], config.kernel_size)] + [
            CausalConv(width, 2 * width, 2 * ratio, ratio)
            for width, ratio in zip(self.widths, ratios)
        ]
        stages = [
            Stage(conv, [make_block(config, width) for _ in range(depth)])
            for conv, width, depth in zip(convs, self.widths, config.depths)
        ]
        self.stem = stages[0]
        self.conv_layers = nn.ModuleList(stages[1:])
        self.head = CausalConv(self.widths[-1], config.hidden_size, config.kernel_size)
        self.left_context = get_left_context(config)
        # Plain torch, until it is given a subclass that runs other kernels.
        self.forward_class = TiledForward

    def iter_latents(
        self, batch: AudioBatch, frames: range, tiling: Tiling | None = None
    ) -> Iterator[torch.Tensor]:
        """The latents of a span of the batch, one tile of the last stage at a time."""
        return self.forward_class(self, batch, tiling).run(frames)

    def forward(
        self, waveforms: Sequence[torch.Tensor], tiling: Tiling | None = None
    ) -> Sequence[torch.Tensor]:
        """The latents `[frames, hidden_size]` of each waveform `[samples]`."""
        batch = AudioBatch(waveforms, self.hop_length)
        latents = self.iter_latents(batch, batch.frames, tiling)
        return torch.cat(list(latents)).split(batch.lengths)


class TiledForward:
    """One forward pass. A stage pulls the tiles that it needs from the stage before."""

    def __init__(
        self, encoder: VibeVoiceAsrEncoder, batch: AudioBatch, tiling: Tiling | None
    ) -> None:
        self._encoder = encoder
        self._batch = batch
        self._weight = encoder.head.conv.weight
        self._stages = [encoder.stem, *encoder.conv_layers]
        self._tails: dict[nn.Module, torch.Tensor] = {}
        tiling = tiling or Tiling.for_device(self._weight.device)
        self._tile_frames = [
            max(1, tiling.elements // (rows * width), tiling.rows // rows)
            for rows, width in zip(encoder.rows_per_frame, encoder.widths)
        ]
        if self._weight.is_cpu:
            self._tile_frames[-1] = min(self._tile_frames[-1], MAX_CPU_FRAMES)

    def _tile(self, stage: int, frames: range) -> Tile:
        rows = self._encoder.rows_per_frame[stage]
        return Tile(self._batch, frames, rows, self._tails)

    def _input(self, stage: int, frames: range) -> torch.Tensor:
        if stage == 0:
            return self._batch.samples(frames).to(self._weight)[:, None]
        parts = split_evenly(frames, self._tile_frames[stage - 1])
        outputs = [self._output(stage - 1, part) for part in parts]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _output(self, stage: int, frames: range) -> torch.Tensor:
        return self._run(self._stages[stage], self._input(stage, frames), stage, frames)

    def _run(
        self, module: nn.Module, x: torch.Tensor, stage: int, frames: range
    ) -> torch.Tensor:
        """A stage or the head on one tile, at the resolution of `stage`."""
        return module(x, self._tile(stage, frames))

    def run(self, frames: range) -> Iterator[torch.Tensor]:
        if not frames:
            return
        # Starting inside a recording, run far enough back to fill the tails.
        start = frames.start - self._encoder.left_context
        start = max(start, self._batch.start_of(frames.start))
        last = len(self._stages) - 1
        for part in split_evenly(range(start, frames.stop), self._tile_frames[last]):
            latents = self._run(
                self._encoder.head, self._output(last, part), last, part
            )
            yield latents[max(0, frames.start - part.start) :]
