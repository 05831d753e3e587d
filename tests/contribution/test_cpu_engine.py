# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A BF16 decoder in the real engine, on the CPU build's own products."""

import copy

import pytest
import torch

from benchmarks.vibevoice_asr.harness.checkpoints import randomize, save_hf
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.platforms.cpu_baseline import IS_BASELINE_BUILD

from ..models.vibevoice_asr.adapters import save_adapter
from ..models.vibevoice_asr.offline import in_process_llm

pytestmark = [
    pytest.mark.slow_test,
    pytest.mark.skipif(not IS_BASELINE_BUILD, reason="other builds use oneDNN"),
]

SETTINGS = {"dtype": "bfloat16", "max_model_len": 512, "skip_mm_profiling": True}
PROMPTS = [{"prompt_token_ids": [*range(20 + n, 23 + 17 * n)]} for n in range(12)]
# BF16's rounding stays below this, and other weights are far above it.
TOLERANCE = 0.1


@pytest.fixture(autouse=True)
def own_products(monkeypatch):
    """Named, so that they run on a CPU with AMX too."""
    monkeypatch.setenv("VLLM_CPU_ISA", torch.ops._C.baseline_supported_isas()[-1])


@torch.no_grad()
def mean_error(llm, model, **options):
    """Of the chosen tokens' log-probabilities, against Transformers in float32."""
    params = SamplingParams(temperature=0, max_tokens=4, ignore_eos=True, logprobs=0)
    errors = []
    for result in llm.generate(PROMPTS, params, **options):
        ids, steps = result.outputs[0].token_ids, result.outputs[0].logprobs
        tokens = torch.tensor([[*result.prompt_token_ids, *ids[:-1]]])
        rows = model(input_ids=tokens).logits[0, -len(ids) :].log_softmax(-1)
        errors += [abs(s[i].logprob - row[i]) for i, s, row in zip(ids, steps, rows)]
    return sum(errors) / len(errors)


def is_packed(model):
    layer = model.language_model.model.layers[0].mlp.down_proj
    return layer.weight.ndim == 4


def test_compiled_decoder_follows_reloaded_weights(
    hf_checkpoint, reference_model, tokenizer, tmp_path
):
    other = copy.deepcopy(reference_model)
    randomize(other, seed=1)
    save_hf(other, tokenizer, tmp_path)
    with in_process_llm(hf_checkpoint, **SETTINGS) as llm:
        assert llm.apply_model(is_packed) == [True]
        assert mean_error(llm, reference_model) < TOLERANCE < mean_error(llm, other)

        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(tmp_path)})
        llm.reset_prefix_cache()
        assert mean_error(llm, other) < TOLERANCE


def test_adapter_adds_to_packed_weights(hf_checkpoint, reference_model, tmp_path):
    merged = save_adapter(copy.deepcopy(reference_model), tmp_path)
    adapter = LoRARequest("tuned", 1, str(tmp_path))
    with in_process_llm(hf_checkpoint, enable_lora=True, **SETTINGS) as llm:
        assert llm.apply_model(is_packed) == [True]
        tuned = mean_error(llm, merged, lora_request=adapter)
        assert tuned < TOLERANCE < mean_error(llm, merged)
