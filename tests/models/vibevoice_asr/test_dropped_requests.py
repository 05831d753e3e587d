# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A request that is rendered but never runs harms no other with its audio."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.renderers import ChatParams
from vllm.sampling_params import RequestOutputKind

from .audio import RATE, sound, user
from .offline import in_process_llm

# name: the seed of its audio, and the fields that get it refused
REFUSALS = {
    "sampling": (40, {"temperature": -1}),
    "validation in the engine's front end": (41, {"logit_bias": {"999999999": 1}}),
    "truncation": (42, {"truncate_prompt_tokens": 200}),
    "serialization": (43, {"vllm_xargs": {"number": 2**70}}),
}


def post(server, audio, timeout=None, **fields):
    body = {"messages": [user(audio)], "max_tokens": 2, **fields}
    return httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=timeout)


def assert_eight_at_once_are_served(server, audio):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post(server, audio), range(8)))
    assert [reply.status_code for reply in replies] == [200] * 8


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refused_request(server, refusal):
    seed, fields = REFUSALS[refusal]
    seconds = 30 if refusal == "truncation" else 1
    audio = sound(seconds * RATE, seed=seed)

    assert post(server, audio, **fields).is_error
    assert_eight_at_once_are_served(server, audio)


def test_clients_that_hang_up(server):
    audio = sound(10 * RATE, seed=44)
    for patience in (0.005, 0.02, 0.08):
        with contextlib.suppress(httpx.TimeoutException):
            post(server, audio, httpx.Timeout(None, read=patience))

    assert_eight_at_once_are_served(server, audio)


@pytest.mark.slow_test
def test_engine_in_this_process(hf_checkpoint):
    messages = [user(sound(RATE, seed=45))]
    params = SamplingParams(
        max_tokens=4, n=2, seed=0, output_kind=RequestOutputKind.FINAL_ONLY
    )
    with in_process_llm(hf_checkpoint, enforce_eager=True, max_model_len=512) as llm:

        def render(count):
            return llm.renderer.render_chat([messages] * count, ChatParams())[1]

        def run(prompt):
            llm.llm_engine.add_request("0", prompt, params)
            (output,) = llm.wait_for_completion(use_tqdm=False)
            return [completion.token_ids for completion in output.outputs]

        _, refused, second, first = render(4)
        with pytest.raises(VLLMValidationError):
            llm.llm_engine.add_request("0", refused, SamplingParams(logprobs=1000))
        expected = run(first)
        (later,) = render(1)

        assert later["mm_kwargs"]["audio"] == [None]
        assert run(second) == run(later) == expected
