# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""When a layer runs as one of vLLM's native ops, from `csrc/cpu/convnext/`.

They are for x86 CPUs, and exist once vLLM has loaded its CPU kernels. Anywhere
else a layer runs its formula in plain torch, which is their reference.
"""

import torch


def supported_isas() -> list[str]:
    """The instruction sets that the ops can use on this CPU, the fastest last."""
    # Unlike the CPU's flags, this follows ATEN_CPU_CAPABILITY.
    isas = {"AVX2": ["avx2"], "AVX512": ["avx2", "avx512"]}.get(
        torch.backends.cpu.get_cpu_capability(), []
    )
    if "avx512" in isas and torch.cpu.get_capabilities().get("avx512_bf16"):
        isas.append("avx512_bf16")
    return isas


ISA = next(reversed(supported_isas()), None)

# Torch multiplies BF16 with AMX, which has several times the peak of AVX-512. The
# ops then keep only the layers whose time goes to GELU and memory traffic.
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
_MAX_WIDTH_WITH_AMX = 64


def is_loaded() -> bool:
    return hasattr(torch.ops._C, "convnext_block")


def can_run(x: torch.Tensor, width: int) -> bool:
    """Whether a native op should run a layer of `width` outputs on `x`."""
    if not x.is_cpu or ISA is None or torch.is_grad_enabled() or not is_loaded():
        return False
    if x.dtype == torch.bfloat16:
        return not _HAS_AMX or width <= _MAX_WIDTH_WITH_AMX
    return x.dtype == torch.float32
