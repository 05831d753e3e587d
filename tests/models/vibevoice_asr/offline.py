# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An `LLM` whose engine runs in the test's process, where its tower can be watched."""

from contextlib import contextmanager

import pytest

from vllm import LLM
from vllm.distributed import cleanup_dist_env_and_memory


@contextmanager
def in_process_llm(folder, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        patch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.delenv("VLLM_CPU_KVCACHE_SPACE", raising=False)
        settings |= {"kv_cache_memory_bytes": 2**27, "gpu_memory_utilization": 0.15}
        llm = LLM(str(folder), **settings)
        try:
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()
            cleanup_dist_env_and_memory()
