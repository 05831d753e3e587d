# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The benchmarks' server runner, with settings for a quick start."""

from benchmarks.vibevoice_asr.harness import server as _runner
from benchmarks.vibevoice_asr.harness.server import *  # noqa: F403

# A single worker runs in the engine's process, as it does on a GPU. A process of its
# own would import vLLM a third time.
_ONE_RANK_ENV = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
# With --enforce-eager alone, the first request for logprobs compiles the sampler.
_EAGER_ENV = {"TORCHDYNAMO_DISABLE": "1"}

CPU_ENV = {**_runner.CPU_ENV, **_ONE_RANK_ENV}


def serve(model, *flags, env=None):
    """Yield a healthy server on a loopback port, and stop it on any way out."""
    settings = {}
    if "--enforce-eager" in flags:
        settings |= _EAGER_ENV
    if not any("-parallel-size" in str(flag) for flag in flags):
        settings |= _ONE_RANK_ENV
    return _runner.serve(model, *flags, env={**settings, **(env or {})})
