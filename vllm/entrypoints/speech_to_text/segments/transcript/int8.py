# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs the large layers of an aligner in 8-bit integers, on an x86 CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers.activations import GELUActivation

# Each block of frames has its own scale, so that a faint stretch keeps its precision.
# A block also stays in the cache while it is converted.
_BLOCK_FRAMES = 384


def _join(parts: list[torch.Tensor], dim: int) -> torch.Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _product(
    weight: torch.Tensor, bias: torch.Tensor | None, step: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function that multiplies rows by `weight`. They are cut from its flat input,
    and each begins `step` values after the last."""
    width = weight.shape[1]
    scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
    zeros = torch.zeros(len(weight), dtype=torch.long)
    integers = (weight / scales[:, None]).round().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(integers, None)

    def multiply_block(values: torch.Tensor) -> torch.Tensor:
        low, high = map(float, values.aminmax())
        scale = (max(high, 0) - min(low, 0)) / 254 or 1.0
        zero = round(-min(low, 0) / scale)
        shifted = torch.add(torch.tensor(zero + 0.5), values, alpha=1 / scale)
        # Torch converts floats to unsigned bytes much more slowly in one step.
        rows = shifted.short().byte().unfold(0, width, step).contiguous()
        # The output is in floats, with no scale and no activation.
        return torch.ops.onednn.qlinear_pointwise(
            *(rows, scale, zero, packed, scales, zeros, bias),
            *(1.0, 0, torch.float32, "none", [], ""),
        )

    def multiply(values: torch.Tensor) -> torch.Tensor:
        size = (_BLOCK_FRAMES - 1) * step + width
        starts = range(0, len(values) - width + 1, _BLOCK_FRAMES * step)
        return _join([multiply_block(values[at : at + size]) for at in starts], 0)

    return multiply


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._multiply = _product(linear.weight, linear.bias, linear.in_features)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._multiply(inputs.flatten()).unflatten(0, inputs.shape[:-1])


class _Conv1d(nn.Module):
    """With the channels last, the inputs of each output frame lie in one row."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        weights = conv.weight.transpose(1, 2).flatten(1).chunk(conv.groups)
        biases = (
            [None] * conv.groups if conv.bias is None else conv.bias.chunk(conv.groups)
        )
        step = conv.stride[0] * conv.in_channels // conv.groups
        self._groups = [_product(*group, step) for group in zip(weights, biases)]
        self._padding = int(conv.padding[0])

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        (channels,) = inputs
        if self._padding:
            channels = nn.functional.pad(channels, (self._padding, self._padding))
        groups = zip(self._groups, channels.chunk(len(self._groups)))
        return _join([multiply(own.T.flatten()) for multiply, own in groups], 1).T[None]


class _NormalizedConv1d(nn.Module):
    """The first convolution and its group norm, as one product. The outputs' means and
    variances follow from those of the few samples that each one is made of."""

    def __init__(self, conv: nn.Conv1d, norm: nn.GroupNorm) -> None:
        super().__init__()
        self._conv, self._norm = conv, norm

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        conv, norm = self._conv, self._norm
        rows = inputs.flatten().unfold(0, conv.kernel_size[0], conv.stride[0])
        rows, weight = rows - rows.mean(dim=0), conv.weight[:, 0].T
        covariance = rows.T.double().cov(correction=0)
        variances = (covariance @ weight.double() * weight).sum(dim=0).float()
        weight = weight * norm.weight * (variances + norm.eps).rsqrt()
        return torch.addmm(norm.bias, rows, weight).T[None]


class _InPlaceGelu(nn.Module):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.gelu_(inputs)


def quantize_wav2vec2(model: nn.Module) -> None:
    """Replace the layers of a `Wav2Vec2Model` or a `HubertModel`, except adapters.
    It then takes batches of one."""
    model.requires_grad_(False)
    first: Any = model.get_submodule("feature_extractor.conv_layers.0")
    if isinstance(first.layer_norm, nn.GroupNorm):
        first.conv = _NormalizedConv1d(first.conv, first.layer_norm)
        first.layer_norm = nn.Identity()
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear) and "adapter" not in name:
            model.set_submodule(name, _Linear(module))
        elif isinstance(module, nn.Conv1d) and module.in_channels > 1:
            model.set_submodule(name, _Conv1d(module))
        elif isinstance(module, GELUActivation):
            model.set_submodule(name, _InPlaceGelu())
