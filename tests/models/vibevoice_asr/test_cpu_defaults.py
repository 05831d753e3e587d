# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Step sizes and memory with which a CPU serves the model at full size."""

import pytest

from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models.vibevoice_asr import cpu
from vllm.model_executor.models.vibevoice_asr.encoder.native import NativeForward
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.encoder_budget import MultiModalBudget
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from .audio import RATE
from .meta_model import meta_model

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="needs a CPU")

GB = 10**9
QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}


@pytest.fixture
def configure(hf_checkpoint, monkeypatch):
    """The config that `vllm serve` makes on a machine with 24 GB."""
    monkeypatch.setattr(current_platform, "get_device_total_memory", lambda: 24 * GB)

    def configure(cpus=2, decoder=QWEN_7B, **flags):
        monkeypatch.setattr(cpu, "get_allowed_cpu_list", lambda: range(cpus))
        overrides = {"text_config": dict(decoder)}
        args = EngineArgs(str(hf_checkpoint), hf_overrides=overrides, **flags)
        return args.create_engine_config(UsageContext.OPENAI_API_SERVER)

    return configure


@pytest.mark.parametrize(
    ("settings", "tokens", "seqs"),
    [
        ({}, 128, 32),
        ({"cpus": 1}, 64, 16),
        ({"cpus": 8}, 512, 128),
        # vLLM's own defaults.
        ({"cpus": 64}, 2048, 128),
        ({"decoder": {}}, 2048, 128),
        # The operator's.
        ({"max_num_batched_tokens": 2048}, 2048, 32),
        ({"max_num_seqs": 200}, 200, 200),
        ({"enable_chunked_prefill": False, "max_model_len": 4096}, 4096, 32),
    ],
)
def test_step_is_sized_for_the_decoder_and_the_cores(configure, settings, tokens, seqs):
    scheduler = configure(**settings).scheduler_config
    assert (scheduler.max_num_batched_tokens, scheduler.max_num_seqs) == (tokens, seqs)


def test_a_minute_is_profiled_and_an_hour_is_provided_for(configure):
    config = configure(dtype="bfloat16")
    budget = MultiModalBudget(config, MULTIMODAL_REGISTRY, enable_cache=False)
    ((_, item),) = budget.get_dummy_encoder_profile_inputs()
    assert len(item["input_values"].data) == 60 * RATE
    assert budget.encoder_compute_budget == 450
    assert budget.encoder_cache_size == 61 * 450

    # 1.5 GB of samples, and 0.2 GB of embeddings.
    reserved = (0.92 - config.cache_config.gpu_memory_utilization) * 24 * GB
    assert reserved == pytest.approx(1.7 * GB, rel=0.01)


def test_memory_follows_the_operator(configure):
    def utilization(**flags):
        return configure(**flags).cache_config.gpu_memory_utilization

    assert utilization(gpu_memory_utilization=0.5) == 0.5
    assert 0.91 < utilization(mm_processor_kwargs={"chunk_length": 60}) < 0.92


def test_encoder_cache_follows_the_operator(configure):
    def size(**flags):
        return configure(**flags).scheduler_config.encoder_cache_size

    assert size(encoder_cache_size=900) == 900
    assert size(mm_processor_kwargs={"chunk_length": 600}) == 10 * 450


def test_a_gpu_keeps_vllms_defaults(configure, monkeypatch):
    monkeypatch.setattr(current_platform, "is_cpu", lambda: False)
    config = configure()
    assert config.scheduler_config.max_num_batched_tokens == 2048
    assert config.cache_config.gpu_memory_utilization is None


def test_a_loaded_model_takes_the_native_ops(hf_checkpoint):
    with meta_model(ModelConfig(str(hf_checkpoint))) as model:
        model.process_weights_after_loading()
    assert model.audio_tower.semantic_encoder.forward_class is NativeForward
