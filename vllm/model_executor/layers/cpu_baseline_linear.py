# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""BF16 linear layers of the baseline x86 build, which has no oneDNN."""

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


def dispatch_baseline_gemm(layer: Any, remove_weight: bool) -> bool:
    """Set `layer.cpu_linear` to this build's product, if it suits the layer."""
    weight, isa = layer.weight, select_isa()
    if (
        isa == "torch"
        # Torch's product uses AMX, which outruns any vector instructions.
        or (envs.VLLM_CPU_ISA == "auto" and torch.cpu._is_amx_tile_supported())
        or weight.dtype != torch.bfloat16
        or not weight.is_contiguous()
        or any(not size or size % _SIZE_MULTIPLE for size in weight.shape)
    ):
        return False

    # Packing a weight that others read would keep it in memory twice.
    if remove_weight:
        # The parameter stays, so that new weights can be loaded into it.
        weight.data = torch.ops._C.baseline_pack_weight(weight.detach())
    layer.cpu_linear = torch.ops._C.baseline_linear
    logger.info_once("Using the %s kernels for BF16 linear layers.", isa)
    return True
