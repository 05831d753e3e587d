# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sends one transcription's prompts to a server's engine, or to an `LLM`."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from itertools import count

from vllm.exceptions import MaxQueuedTokensError, QueueOverflowError
from vllm.inputs import EngineInput, TokensPrompt
from vllm.outputs import RequestOutput
from vllm.renderers import BaseRenderer
from vllm.renderers.inputs.preprocess import extract_prompt_len
from vllm.sampling_params import SamplingParams

Outputs = AsyncGenerator[RequestOutput, None]
# Runs one engine request under the given id. Closing the outputs aborts it.
Generate = Callable[[EngineInput, SamplingParams, str], Outputs]

_FULL_QUEUE_WAIT_S = 0.5


class Engine:
    def __init__(
        self, request_id: str, renderer: BaseRenderer, generate: Generate
    ) -> None:
        self.request_id = request_id
        self.tokenizer = renderer.get_tokenizer()
        self._renderer = renderer
        self._generate = generate
        self._numbers = count()

    async def generate(
        self, prompt: TokensPrompt, answer: list[int], params: SamplingParams
    ) -> Outputs:
        """Go on from the start of an answer. A full context gives no outputs."""
        prompt = prompt.copy()
        prompt["prompt_token_ids"] = prompt["prompt_token_ids"] + answer
        (engine_input,) = await self._renderer.render_cmpl_async([prompt])
        config = self._renderer.model_config
        room = config.max_model_len - extract_prompt_len(config, engine_input)
        if room <= 0:
            return
        params = params.clone()
        params.max_tokens = min(params.max_tokens or room, room)
        number = next(self._numbers)
        request_id = f"{self.request_id}-{number}" if number else self.request_id
        while True:
            try:
                outputs = self._generate(engine_input, params, request_id)
                async with aclosing(outputs):
                    async for output in outputs:
                        yield output
                return
            except (QueueOverflowError, MaxQueuedTokensError):
                # The recording was accepted, so its windows wait for their turn.
                await asyncio.sleep(_FULL_QUEUE_WAIT_S)
