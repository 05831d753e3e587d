# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command checks and chooses before it starts an engine of its own."""

from types import SimpleNamespace

import pytest
from transformers import LlamaConfig

from vllm.engine import arg_utils
from vllm.entrypoints.speech_to_text.command import engine

from . import stand_in


@pytest.mark.slow_test
def test_a_model_with_no_adapter_is_refused(command, monkeypatch):
    monkeypatch.delattr(engine, "build_async_engine_client_from_engine_args")
    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained("llama")
    stand_in.record("talk.wav")
    ran = command("talk.wav --model llama")
    assert (ran.status, ran.out) == (2, "") and "Starting the engine" not in ran.err
    assert "error: llama (LlamaForCausalLM) has no adapter" in ran.err


@pytest.mark.parametrize(
    ("name", "gigabytes", "tokens", "sequences"),
    [
        ("NVIDIA H100 80GB HBM3", 85.5, 16384, 1024),
        ("NVIDIA A100-SXM4-80GB", 85.9, 2048, 256),
        ("NVIDIA L4", 24.2, 2048, 256),
        ("cpu", 500, 2048, 128),
    ],
)
def test_the_steps_suit_the_device(monkeypatch, name, gigabytes, tokens, sequences):
    """The devices are described to vLLM, and need not be there."""
    platform = SimpleNamespace(
        get_device_name=lambda: name,
        get_device_total_memory=lambda: gigabytes * 1e9,
        is_cpu=lambda: name == "cpu",
        is_device_capability=lambda capability: False,
        is_tpu=lambda: False,
    )
    monkeypatch.setattr(arg_utils, "current_platform", platform)
    defaults = arg_utils.EngineArgs.get_batch_defaults(world_size=1)
    assert [d[engine.get_usage_context()] for d in defaults] == [tokens, sequences]
