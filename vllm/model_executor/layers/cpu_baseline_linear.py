# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Linear layers of the baseline x86 build, which has no oneDNN of its own."""

from typing import Any

import torch

from vllm import envs
from vllm.logger import init_logger
from vllm.platforms.cpu_baseline import select_isa

logger = init_logger(__name__)

# kSizeMultiple in csrc/cpu/baseline/gemm.hpp.
_SIZE_MULTIPLE = 64

if hasattr(torch.ops._C, "baseline_linear"):

    @torch.library.register_fake("_C::baseline_linear")
    def _baseline_linear_fake(
        x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        return x.new_empty(*x.shape[:-1], weight.numel() // x.shape[-1])


def _float32_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """On AMD's CPUs, torch's oneDNN is faster than the MKL that it takes by default."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _uneven_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """Torch computes the last few outputs, as for a head of any vocabulary."""
    cut = [len(weight) - len(weight) % _SIZE_MULTIPLE]
    most, rest = weight.tensor_split(cut)
    biases = (None, None) if bias is None else bias.tensor_split(cut)
    first = torch.ops._C.baseline_linear(x, most, biases[0])
    return torch.cat([first, torch.nn.functional.linear(x, rest, biases[1])], dim=-1)


def dispatch_baseline_gemm(layer: Any, remove_weight: bool) -> bool:
    """Set `layer.cpu_linear` to this build's product, if it suits the layer."""
    weight, isa = layer.weight, select_isa()
    outputs, inputs = weight.shape
    if (
        isa == "torch"
        # Torch's product uses AMX, which outruns any vector instructions.
        or (envs.VLLM_CPU_ISA == "auto" and torch.cpu._is_amx_tile_supported())
        or not weight.is_contiguous()
        or min(outputs, inputs) < _SIZE_MULTIPLE
    ):
        return False
    if weight.dtype == torch.float32:
        layer.cpu_linear = _float32_linear
        return True
    if weight.dtype != torch.bfloat16 or inputs % _SIZE_MULTIPLE:
        return False

    logger.info_once("Using the %s kernels for BF16 linear layers.", isa)
    if outputs % _SIZE_MULTIPLE:
        layer.cpu_linear = _uneven_linear
        return True
    # Packing a weight that others read would keep it in memory twice.
    if remove_weight:
        # The parameter stays, so that new weights can be loaded into it.
        weight.data = torch.ops._C.baseline_pack_weight(weight.detach())
    layer.cpu_linear = torch.ops._C.baseline_linear
    return True
