# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The benchmarks' server runner, with settings for a quick start."""

import pytest

from benchmarks.vibevoice_asr.harness import server as _runner
from benchmarks.vibevoice_asr.harness.server import *  # noqa: F403
from vllm.platforms import current_platform

# A single worker runs in the engine's process, as it does on a GPU. A process of its
# own would import vLLM a third time.
_ONE_RANK_ENV = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}

CPU_ENV = {**_runner.CPU_ENV, **_ONE_RANK_ENV}

needs_two_devices = pytest.mark.skipif(
    not current_platform.is_cpu() and current_platform.device_count() < 2,
    reason="needs two devices",
)


def serve(model, *flags, env=None):
    """Yield a healthy server on a loopback port, and stop it on any way out."""
    settings = {}
    if not any("-parallel-size" in str(flag) for flag in flags):
        settings |= _ONE_RANK_ENV
    return _runner.serve(model, *flags, env={**settings, **(env or {})})
