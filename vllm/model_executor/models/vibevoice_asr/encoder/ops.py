# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Operations on `[time, channels]`, each by the fastest kernel that torch has."""

import torch
import torch.nn.functional as F
from torch import nn


def conv1d(x: torch.Tensor, conv: nn.Conv1d) -> torch.Tensor:
    """`conv` without padding, and without moving the channels to the front."""
    weight, stride = conv.weight[:, :, None], (1, *conv.stride)
    image = x[None, None].permute(0, 3, 1, 2)  # Channels last, and of height 1.
    y = F.conv2d(image, weight, conv.bias, stride, groups=conv.groups)
    return y[0, :, 0].T.contiguous()


def add_scaled(x: torch.Tensor, y: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """`x + y * scale`. It may overwrite `y`, which is still in the cache."""
    out = None if torch.compiler.is_compiling() or y.requires_grad else y
    return torch.addcmul(x, y, scale, out=out)
