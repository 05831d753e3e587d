# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recognises an x86 build that has only vLLM's AVX2 kernels.

Such a build needs neither oneDNN nor triton-cpu. It runs the standalone model
runner, and must not pick vLLM's AVX-512 or AMX kernels where the CPU has them.
Its BF16 matrix products, in `csrc/cpu/baseline/`, exist for each instruction set.
"""

from importlib.util import find_spec

import torch

from vllm import envs

IS_BASELINE_BUILD = (
    find_spec("vllm._C_AVX2") is not None and find_spec("vllm._C_AVX512") is None
)


def select_isa() -> str:
    """Make the products use the instruction set of `VLLM_CPU_ISA`, and name it."""
    supported = torch.ops._C.baseline_supported_isas()
    isa = supported[-1] if envs.VLLM_CPU_ISA == "auto" else envs.VLLM_CPU_ISA
    if isa not in supported:
        raise ValueError(
            f"VLLM_CPU_ISA is {isa!r}. On this CPU it can be auto, "
            f"{', '.join(supported)}."
        )
    torch.ops._C.baseline_select_isa(isa)
    return isa
