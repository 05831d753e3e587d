# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Both encoders and their connectors: audio in, the decoder's embeddings out."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import nn
from transformers import VibeVoiceAcousticTokenizerEncoderConfig as EncoderConfig
from transformers import VibeVoiceAcousticTokenizerEncoderModel


def get_left_context(config: EncoderConfig) -> int:
    """How many frames before it an encoder's frame depends on."""
    reach = config.kernel_size - 1
    samples, step = (1 + config.depths[0]) * reach, 1
    for ratio, depth in zip(config.downsampling_ratios, config.depths[1:]):
        # A stage's convolution looks back one of its rows, and each block `reach`.
        step *= ratio
        samples += (1 + depth * reach) * step
    return reach - (-samples // step)


def _make_connector(latent_size: int, hidden_size: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        fc1=nn.Linear(latent_size, hidden_size),
        norm=nn.RMSNorm(hidden_size, eps=1e-6),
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
        make_encoder: Callable[..., nn.Module] = VibeVoiceAcousticTokenizerEncoderModel,
    ) -> None:
        super().__init__()
        self.acoustic_encoder = make_encoder(acoustic)
        self.semantic_encoder = make_encoder(semantic)
        self.acoustic_connector = _make_connector(acoustic.hidden_size, hidden_size)
        self.semantic_connector = _make_connector(semantic.hidden_size, hidden_size)
        self.hop_length: int = acoustic.hop_length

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

    def embed(self, waveforms: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """The embeddings `[frames, hidden_size]` of each waveform `[samples]`."""
        embeddings = []
        for waveform in waveforms:
            x = nn.functional.pad(waveform, (0, -len(waveform) % self.hop_length))
            x = x.to(next(self.parameters()))[None, None]
            acoustic = self.acoustic_connector(self.acoustic_encoder(x).latents[0])
            semantic = self.semantic_connector(self.semantic_encoder(x).latents[0])
            embeddings.append(acoustic + semantic)
        return embeddings
