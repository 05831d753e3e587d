# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sends one transcription's prompts to a server's engine, or to an `LLM`."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from vllm.config.model import get_served_model_name
from vllm.engine.protocol import EngineClient, StreamingInput
from vllm.exceptions import MaxQueuedTokensError, QueueOverflowError
from vllm.inputs import EngineInput, PromptType
from vllm.outputs import RequestOutput
from vllm.renderers import BaseRenderer
from vllm.renderers.inputs.preprocess import parse_model_prompt
from vllm.sampling_params import SamplingParams

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM

Outputs = AsyncGenerator[RequestOutput, None]
# Runs one engine request under the given id. Closing the outputs aborts it.
Generate = Callable[[EngineInput, SamplingParams, str], Outputs]
Inputs = AsyncGenerator[StreamingInput, None]
# The same for a request that takes more input as it runs, on a data-parallel rank.
Resume = Callable[[Inputs, SamplingParams, str, int], Outputs]

FULL_QUEUE_WAIT_S = 0.5
# Prefill is first come, first served, so this is how many windows of one recording
# another request can find ahead of it on a rank.
_MAX_PREFILLS = 3


class Engine:
    def __init__(
        self,
        request_id: str,
        renderer: BaseRenderer,
        generate: Generate,
        check_running: Callable[[], None] = lambda: None,
        resume: Resume | None = None,
        count_requests: Callable[[], int] = lambda: 0,
    ) -> None:
        """`check_running` raises why the engine has stopped, if it has."""
        self.count_requests = count_requests
        self.check_running = check_running
        self.request_id = request_id
        self.tokenizer = renderer.get_tokenizer()
        self._renderer = renderer
        self._generate = generate
        self._resume = resume
        self.can_resume = resume is not None
        config = renderer.model_config
        self.model_name = get_served_model_name(config.model, config.served_model_name)
        self._numbers = count()
        ranks = renderer.config.parallel_config.data_parallel_size
        self._prefills = asyncio.Semaphore(_MAX_PREFILLS * ranks)

    @classmethod
    def of(
        cls,
        client: EngineClient,
        request_id: str,
        log: Callable[[str, EngineInput, SamplingParams], None] = lambda *_: None,
        **options: Any,
    ) -> "Engine":
        """A server's engine. `options`, such as `lora_request`, go to `generate`."""

        def generate(prompt: EngineInput, params: SamplingParams, id: str) -> Outputs:
            log(id, prompt, params)
            return client.generate(prompt, params, id, **options)

        def resume(
            inputs: Inputs, params: SamplingParams, id: str, rank: int
        ) -> Outputs:
            on_rank: dict[str, Any] = {**options, "data_parallel_rank": rank}
            return client.generate(inputs, params, id, **on_rank)

        def check_running() -> None:
            if client.errored:
                raise client.dead_error

        def load() -> int:
            return cast("AsyncLLM", client).get_num_unfinished_requests()

        return cls(request_id, client.renderer, generate, check_running, resume, load)

    async def render(self, prompt: PromptType) -> EngineInput:
        self.check_running()
        parsed = parse_model_prompt(self._renderer.model_config, prompt)
        (engine_input,) = await self._renderer.render_cmpl_async([parsed])
        return engine_input

    def resume(self, inputs: Inputs, params: SamplingParams, rank: int) -> Outputs:
        """Start a request that waits in the engine for each of its `inputs`."""
        assert self._resume is not None
        return self._resume(inputs, params, self._next_id(), rank)

    async def generate(
        self, prompt: PromptType, answer: list[int], params: SamplingParams
    ) -> Outputs:
        """Go on from the start of an answer. A full context gives no outputs."""
        async with AsyncExitStack() as prefill:
            await prefill.enter_async_context(self._prefills)
            engine_input = await self.render(prompt)
            # An encoder-decoder model has its audio and its text in two prompts.
            whole = cast(dict, engine_input)
            audio = whole.get("encoder_prompt", whole)
            text = whole.get("decoder_prompt", whole)
            text["prompt_token_ids"] = token_ids = text["prompt_token_ids"] + answer
            # The engine will have the scaled audio, which is as large as ours.
            prefill.callback(audio.pop, "mm_kwargs", None)
            room = self._renderer.model_config.max_model_len - len(token_ids)
            if room <= 0:
                return
            params = params.clone()
            params.max_tokens = min(params.max_tokens or room, room)
            async with aclosing(self.submit(engine_input, params)) as outputs:
                async for output in outputs:
                    await prefill.aclose()
                    yield output

    def _next_id(self) -> str:
        number = next(self._numbers)
        return f"{self.request_id}-{number}" if number else self.request_id

    async def submit(self, prompt: EngineInput, params: SamplingParams) -> Outputs:
        request_id = self._next_id()
        while True:
            try:
                async with aclosing(
                    self._generate(prompt, params, request_id)
                ) as outputs:
                    async for output in outputs:
                        yield output
                return
            except (QueueOverflowError, MaxQueuedTokensError):
                # The recording was accepted, so its windows wait for their turn.
                await asyncio.sleep(FULL_QUEUE_WAIT_S)
