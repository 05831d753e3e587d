# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Both encoders and their connectors: audio in, the decoder's embeddings out."""

from collections import OrderedDict

import torch
from torch import nn

from .batch import AudioBatch
from .encoder import VibeVoiceAsrEncoder
from .modules import BlockFactory, EncoderConfig, RMSNorm, VibeVoiceAsrBlock
from .tiling import Tiling


def _make_connector(latent_size: int, hidden_size: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        fc1=nn.Linear(latent_size, hidden_size),
        norm=RMSNorm(hidden_size, eps=1e-6),
        fc2=nn.Linear(hidden_size, hidden_size),
    )
    return nn.Sequential(layers)


class VibeVoiceAsrAudioTower(nn.Module):
    """Sums the two encoders' latents, each through its connector.

    The reference adds Gaussian noise to the acoustic latents. This takes their
    mean, so that the same audio gives the same embeddings and can be cached.
    """

    def __init__(
        self,
        acoustic: EncoderConfig,
        semantic: EncoderConfig,
        hidden_size: int,
        make_block: BlockFactory = VibeVoiceAsrBlock,
    ) -> None:
        super().__init__()
        self.acoustic_encoder = VibeVoiceAsrEncoder(acoustic, make_block)
        self.semantic_encoder = VibeVoiceAsrEncoder(semantic, make_block)
        self.acoustic_connector = _make_connector(acoustic.hidden_size, hidden_size)
        self.semantic_connector = _make_connector(semantic.hidden_size, hidden_size)
        self.hidden_size = hidden_size
        self.hop_length = self.acoustic_encoder.hop_length

    @staticmethod
    def dtype_for(model_dtype: torch.dtype, device_type: str) -> torch.dtype:
        """BF16 for a BF16 model, where the device multiplies it natively.

        Emulated BF16 is several times slower than float32, and the weights were
        not trained to keep activations within float16's range.
        """
        native = device_type != "cpu" or any(
            torch.cpu.get_capabilities().get(name)
            for name in ("avx512_bf16", "amx_bf16", "bf16")
        )
        bf16 = native and model_dtype == torch.bfloat16
        return torch.bfloat16 if bf16 else torch.float32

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
