# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Operations on `[time, channels]`, each by the fastest kernel that torch has."""

import torch
import torch.nn.functional as F
from torch import nn

ONEDNN_DTYPES: set[torch.dtype] = set()
if torch.backends.mkldnn.is_available():
    ONEDNN_DTYPES.add(torch.float32)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        ONEDNN_DTYPES.add(torch.bfloat16)


def as_image(x: torch.Tensor) -> torch.Tensor:
    """`[time, width]` as a channels-last image of height 1."""
    return x[None, None].permute(0, 3, 1, 2)


def conv1d(x: torch.Tensor, conv: nn.Conv1d) -> torch.Tensor:
    """`conv` without padding, and without moving the channels to the front."""
    weight, stride = conv.weight[:, :, None], (1, *conv.stride)
    y = F.conv2d(as_image(x), weight, conv.bias, stride, groups=conv.groups)
    return y[0, :, 0].T.contiguous()


def linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gelu: bool = False
) -> torch.Tensor:
    if x.is_cpu and x.dtype in ONEDNN_DTYPES and not torch.compiler.is_compiling():
        # oneDNN adds the bias and takes the GELU while the product is in registers.
        post_op, variant = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, post_op, [], variant)
    x = F.linear(x, weight, bias)
    return F.gelu(x) if gelu else x


def add_scaled(x: torch.Tensor, y: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """`x + y * scale`. It may overwrite `y`, which is still in the cache."""
    out = None if torch.compiler.is_compiling() or y.requires_grad else y
    return torch.addcmul(x, y, scale, out=out)
