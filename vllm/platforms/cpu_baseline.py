# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recognises an x86 build that has only the AVX2 kernels.

Such a build needs neither oneDNN nor triton-cpu. It runs the standalone model
runner, and must not pick AVX-512 or AMX kernels where the CPU has them.
"""

from importlib.util import find_spec

IS_BASELINE_BUILD = (
    find_spec("vllm._C_AVX2") is not None and find_spec("vllm._C_AVX512") is None
)
