# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`LLM`, in float16, with memory profiling on and the encoder compiled."""

import pytest
from torch._dynamo.utils import counters

from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.vibevoice_asr.encoder import TiledAudioTower

from . import reference
from .audio import HOP, RATE, sound, user
from .offline import in_process_llm

pytestmark = pytest.mark.slow_test

CONTEXT = 2048
LONGEST = (CONTEXT - 128) * HOP


@pytest.fixture(scope="module")
def encoded():
    """The lengths of the waveforms in each pass of the tower."""
    passes, forward = [], TiledAudioTower.forward

    def watched(self, batch, *args):
        passes.append([len(waveform) for waveform in batch.waveforms])
        return forward(self, batch, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TiledAudioTower, "forward", watched)
        yield passes


@pytest.fixture(scope="module")
def llm(hf_checkpoint, encoded):
    # Traced but not built, which is quick. Plain eager mode with a given cache size
    # would skip profiling on a CPU.
    compilation = {"mode": 2, "backend": "eager", "compile_mm_encoder": True}
    with in_process_llm(
        hf_checkpoint,
        dtype="float16",
        max_model_len=CONTEXT,
        max_num_batched_tokens=CONTEXT,
        compilation_config=compilation,
    ) as llm:
        yield llm


def generate(llm, audio):
    prompt = reference.prompt(reference.recording(1))
    inputs = {"prompt": prompt, "multi_modal_data": {"audio": audio}}
    return llm.generate(inputs, SamplingParams(max_tokens=1))[0]


def test_profiling_covers_a_step_of_the_longest_items(llm, encoded):
    assert encoded[0] == [60 * RATE] * (CONTEXT // 450)
    assert len(generate(llm, sound(LONGEST)).outputs[0].token_ids) == 1
    with pytest.raises(VLLMValidationError, match="256 s.*--max-model-len"):
        generate(llm, sound(LONGEST + 1))


def test_other_hotwords_need_no_second_encoder_pass(llm, encoded):
    audio, before = sound(20 * RATE + 3, seed=1), len(encoded)
    for hotwords in ("Ada", "Grace"):
        llm.chat([user(audio, hotwords)], SamplingParams(max_tokens=1))
    assert encoded[before:] == [[len(audio)]]


def test_float16_agrees_with_transformers(llm, reference_model):
    audio = sound(2 * RATE, seed=2)
    params = SamplingParams(temperature=0, max_tokens=4, logprobs=10)
    (result,) = llm.chat([user(audio)], params)
    (answer,) = result.outputs
    expected = reference.logprobs(
        reference_model, result.prompt_token_ids, list(answer.token_ids), [audio]
    )
    for step, row in zip(answer.logprobs, expected, strict=True):
        assert all(abs(v.logprob - row[token]) < 0.02 for token, v in step.items())


def test_new_lengths_compile_nothing(llm):
    compiled = counters["stats"]["unique_graphs"]
    assert compiled > 2
    for samples in (1, HOP + 1, 77_777):
        generate(llm, sound(samples))
    assert counters["stats"]["unique_graphs"] == compiled


def test_default_output_budget_is_the_rest_of_the_context(llm):
    params = llm.get_default_sampling_params()
    assert (params.temperature, params.max_tokens) == (0, CONTEXT)
