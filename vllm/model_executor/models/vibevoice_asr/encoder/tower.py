# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio tower on encoders that run in tiles."""

from collections.abc import Sequence
from functools import partial

import torch

from ..tower import EncoderConfig, VibeVoiceAsrAudioTower
from .batch import AudioBatch
from .encoder import TiledForward, VibeVoiceAsrEncoder
from .modules import BlockFactory, VibeVoiceAsrBlock
from .tiling import Tiling


class TiledAudioTower(VibeVoiceAsrAudioTower):
    acoustic_encoder: VibeVoiceAsrEncoder
    semantic_encoder: VibeVoiceAsrEncoder

    def __init__(
        self,
        acoustic: EncoderConfig,
        semantic: EncoderConfig,
        hidden_size: int,
        make_block: BlockFactory = VibeVoiceAsrBlock,
    ) -> None:
        make_encoder = partial(VibeVoiceAsrEncoder, make_block=make_block)
        super().__init__(acoustic, semantic, hidden_size, make_encoder)
        self.hidden_size = hidden_size

    def run_with(self, forward_class: type[TiledForward]) -> None:
        """Choose the kernels of both encoders."""
        self.acoustic_encoder.forward_class = forward_class
        self.semantic_encoder.forward_class = forward_class

    def embed(self, waveforms: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        batch = AudioBatch(waveforms, self.hop_length)
        return self(batch).split(batch.lengths)

    def forward(
        self,
        batch: AudioBatch,
        frames: range | None = None,
        tiling: Tiling | None = None,
    ) -> torch.Tensor:
        """The embeddings `[frames, hidden_size]` of the batch, or of a span of it."""
        frames = batch.frames if frames is None else frames
        output = next(self.parameters()).new_zeros(len(frames), self.hidden_size)
        for encoder, connector in (
            (self.acoustic_encoder, self.acoustic_connector),
            (self.semantic_encoder, self.semantic_connector),
        ):
            done = 0
            for latents in encoder.iter_latents(batch, frames, tiling):
                output[done : done + len(latents)] += connector(latents)
                done += len(latents)
        return output
