# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What this project's CPU build refuses, and the cores that it uses."""

import pytest
import torch

from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform
from vllm.platforms.cpu_baseline import IS_BASELINE_BUILD
from vllm.utils import cpu_resource_utils
from vllm.utils.ompmultiprocessing import OMPProcessManager
from vllm.v1.attention.selector import AttentionSelectorConfig

pytestmark = pytest.mark.skipif(
    not IS_BASELINE_BUILD, reason="other builds have the kernels"
)


def test_cpu_build_refuses_an_fp8_cache_with_a_reason():
    with pytest.raises(ValueError, match="--kv-cache-dtype fp8 is not supported"):
        current_platform.get_attn_backend_cls(
            None, AttentionSelectorConfig(32, torch.float32, "fp8", 128)
        )


def test_cpu_build_refuses_speculation_with_a_reason(hf_checkpoint):
    ngram = {"method": "ngram", "num_speculative_tokens": 3}
    with pytest.raises(ValueError, match="does not yet support: speculative decoding"):
        EngineArgs(str(hf_checkpoint), speculative_config=ngram).create_engine_config()


@pytest.mark.parametrize(
    ("cores", "threads_per_core", "reserved", "used"),
    [(2, 1, None, 2), (4, 2, None, 4), (5, 1, None, 4), (2, 1, "1", 1)],
)
def test_worker_takes_all_of_a_few_cores(
    monkeypatch, cores, threads_per_core, reserved, used
):
    cpus = [
        cpu_resource_utils.LogicalCPUInfo(i, physical_core=i % cores, numa_node=0)
        for i in range(cores * threads_per_core)
    ]
    monkeypatch.setattr(cpu_resource_utils, "get_allowed_cpu_list", lambda: cpus)
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "auto")
    monkeypatch.delenv("VLLM_CPU_NUM_OF_RESERVED_CPU", raising=False)
    if reserved:
        monkeypatch.setenv("VLLM_CPU_NUM_OF_RESERVED_CPU", reserved)
    assert len(OMPProcessManager(VllmConfig()).cpu_lists[0]) == used
