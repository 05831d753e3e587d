# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One request that stays in the engine, and grows by a window at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from vllm.engine.protocol import StreamingInput
from vllm.exceptions import GenerationError
from vllm.inputs import TokensPrompt
from vllm.sampling_params import SamplingParams

from ..decoding.engine import Engine, Outputs


class EngineStream:
    def __init__(self, engine: Engine, rank: int) -> None:
        self.length = 0
        """How many tokens the request has."""
        self._logprobs: list[float] = []
        """Those of the last answer's tokens, if they were asked for."""
        self._engine = engine
        self._rank = rank
        self._inputs: asyncio.Queue[StreamingInput] = asyncio.Queue()
        self._outputs: Outputs | None = None

    async def _read_inputs(self) -> AsyncGenerator[StreamingInput, None]:
        while True:
            yield await self._inputs.get()

    async def extend(self, prompt: TokensPrompt, params: SamplingParams) -> list[int]:
        """Append `prompt`, and decode until `params` say to stop.

        The engine keeps all of the answer but its last token.
        """
        rendered = await self._engine.render(prompt)
        self.length += len(cast(TokensPrompt, rendered)["prompt_token_ids"])
        self._inputs.put_nowait(StreamingInput(rendered, params))
        if self._outputs is None:
            inputs = self._read_inputs()
            self._outputs = self._engine.resume(inputs, params, self._rank)
        answer, self._logprobs = await _read_answer(self._outputs)
        self.length += len(answer) - 1
        return answer

    async def aclose(self) -> None:
        """Abort the request. No `extend` may be running."""
        if self._outputs:
            await self._outputs.aclose()


class ResubmittedStream(EngineStream):
    """Sends the whole history with each window, as an `LLM` has no other way."""

    def __init__(self, engine: Engine, rank: int) -> None:
        super().__init__(engine, rank)
        self._token_ids: list[int] = []
        self._audio: list[Any] = []

    async def extend(self, prompt: TokensPrompt, params: SamplingParams) -> list[int]:
        self._token_ids += prompt["prompt_token_ids"]
        self._audio += cast(dict, prompt["multi_modal_data"])["audio"]
        whole = TokensPrompt(
            prompt_token_ids=self._token_ids, multi_modal_data={"audio": self._audio}
        )
        rendered = await self._engine.render(whole)
        self.length = len(cast(TokensPrompt, rendered)["prompt_token_ids"])
        async with aclosing(self._engine.submit(rendered, params)) as outputs:
            answer, self._logprobs = await _read_answer(outputs)
        self._token_ids += answer[:-1]
        self.length += len(answer) - 1
        return answer


async def _read_answer(outputs: Outputs) -> tuple[list[int], list[float]]:
    token_ids: list[int] = []
    logprobs: list[float] = []
    async for output in outputs:
        (completion,) = output.outputs
        token_ids += completion.token_ids
        steps = zip(completion.logprobs or (), completion.token_ids)
        logprobs += [step[id].logprob for step, id in steps if step]
        if completion.finish_reason in ("stop", "length") and token_ids:
            return token_ids, logprobs
        if completion.finish_reason:
            break
    raise GenerationError("The engine ended the request before the window's text.")
