# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What this project's CPU build lacks, it refuses. The CPU patch is not exported."""

import pytest
import torch

from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform
from vllm.platforms.cpu_baseline import IS_BASELINE_BUILD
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
