# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command checks before it starts an engine of its own."""

import pytest
from transformers import LlamaConfig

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
