# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compiles the speculator's kernel for GPUs that need not be there."""

import pytest

# `vllm.triton_utils` gives a stand-in where there is no GPU.
triton = pytest.importorskip("triton")
backends = triton.backends.backends
GPUTarget, ASTSource = triton.backends.compiler.GPUTarget, triton.compiler.ASTSource

if __name__ == "__main__":
    # A CPU build uses Triton only if it finds a CPU back end as it is imported.
    backends["cpu"] = backends["nvidia"]
    import vllm.triton_utils  # noqa: F401

    del backends["cpu"]
    from vllm.v1.worker.gpu.spec_decode.prediction.speculator import _propose_kernel

    types = "*i64 *i32 *i32 i32 *i32 i32 *i32 i32 *i32 *i64 *i32 i32"
    types += " constexpr constexpr"
    signature = dict(zip(_propose_kernel.arg_names, types.split(), strict=True))
    source = ASTSource(_propose_kernel, signature, {"WIDTH": 15, "WIDTH_BLOCK": 16})
    for architecture in (80, 89, 90, 100):
        target = GPUTarget("cuda", architecture, 32)
        kernel = triton.compile(source, target, {"num_warps": 16})
        print("Compiled for", architecture, len(kernel.asm["cubin"]))
