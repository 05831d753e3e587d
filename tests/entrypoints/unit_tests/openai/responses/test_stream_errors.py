# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A Responses stream whose generation fails ends with an error event."""

import asyncio

import pytest

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
from vllm.exceptions import GenerationError
from vllm.sampling_params import SamplingParams

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.asyncio
@pytest.mark.parametrize("background", [False, True])
async def test_failure_is_the_last_event(background):
    async def fail(*args):
        raise GenerationError("The cache could not be loaded.")
        yield

    serving = object.__new__(OpenAIServingResponses)
    serving.use_harmony = False
    serving.event_store = {}
    serving._process_simple_streaming_events = fail
    request = ResponsesRequest(input="Hello.", stream=True)
    args = (request, SamplingParams(), None, None, "model", None, None)

    if background:
        await serving._run_background_request_stream(*args)
        stream = serving.responses_background_stream_generator(request.request_id)
    else:
        stream = serving.responses_stream_generator(*args)
    async with asyncio.timeout(60):
        events = [event async for event in stream]

    assert [event.sequence_number for event in events] == [0, 1, 2]
    assert events[-1].type == "error"
    assert events[-1].message == "The cache could not be loaded."
