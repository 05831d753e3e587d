# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoders' forward pass, arranged for training on a CPU.

It computes what Transformers' modules do, on their weights, but with channels last
and without the frozen layers.
"""

import torch
import torch.nn.functional as F
from torch import nn

from .model import BLOCK, FILTER_BANK, Model, Part, encoders


def _causal(conv: nn.Conv1d, x: torch.Tensor) -> torch.Tensor:
    """(batch, time, channels) in and out. Channels that `x` lacks count as zero."""
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    channels = x.shape[-1]
    x = F.pad(x, (0, 0, kernel - stride, 0))
    if conv.groups == 1:
        windows = x.flatten(1).unfold(1, kernel * channels, stride * channels)
        return F.linear(windows, conv.weight[:, :channels].mT.flatten(1), conv.bias)
    # Only the two-dimensional depthwise kernel reads channels last without a copy.
    image, weight = x.mT.unsqueeze(2), conv.weight.unsqueeze(2)
    return F.conv2d(image, weight, conv.bias, groups=channels).squeeze(2).mT


def _encode(encoder: Part, x: torch.Tensor) -> torch.Tensor:
    for layer in encoder.conv_layers[FILTER_BANK:]:
        x = _causal(layer.conv.conv, x)
        for block in layer.stage:
            x = x.addcmul(block.gamma, _causal(block.mixer.conv, block.norm(x)))
            x = x.addcmul(block.ffn_gamma, block.ffn(block.ffn_norm(x)))
    return _causal(encoder.head.conv, x)


def encode(model: Model, audio: torch.Tensor) -> torch.Tensor:
    """(batch, samples) -> (batch, frames, acoustic and semantic channels)."""
    blocks = audio.unflatten(1, (-1, BLOCK))
    return torch.cat([_encode(encoder, blocks) for encoder in encoders(model)], -1)
