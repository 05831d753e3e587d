# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes one recording, and starts again from its last good words after a loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from copy import copy

from vllm.exceptions import GenerationError
from vllm.logger import init_logger
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.outputs import RequestOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.tokenizers import TokenizerLike

from .loops import ENGINE_DETECTION
from .transcript import FinishReason, TextDelta, Transcript

logger = init_logger(__name__)

_RETRY_TEMPERATURES = (0.2, 0.3, 0.4)
_RETRY_TOP_P = 0.95

Outputs = AsyncGenerator[RequestOutput, None]
# Submits the recording's prompt, followed by the start of an answer.
Submit = Callable[[list[int], SamplingParams], Awaitable[Outputs]]


class Decoding:
    def __init__(
        self,
        request_id: str,
        transcript: Transcript,
        tokenizer: TokenizerLike,
        params: SamplingParams,
        submit: Submit,
    ) -> None:
        self.request_id = request_id
        self.transcript = transcript
        self.finish_reason: FinishReason = "stop"
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self._tokenizer = tokenizer
        self._submit = submit
        self._params = copy(params)
        self._params.output_kind = RequestOutputKind.DELTA
        self._params.repetition_detection = ENGINE_DETECTION

    async def start(self) -> AsyncGenerator[TextDelta | Segment, None]:
        """Prepare the prompt now, so that a bad one fails before a stream begins."""
        return self._run(await self._generate([], self._params))

    async def _generate(self, answer: list[int], params: SamplingParams) -> Outputs:
        first = await self._submit(answer, copy(params))

        async def outputs() -> Outputs:
            async with aclosing(first):
                result = await anext(first)
                if result.outputs[0].finish_reason != "error":
                    yield result
                    async for result in first:
                        yield result
                    return
            # The front end's cache counts audio as sent once it is rendered, even for
            # a request that was then dropped. This error has put it right.
            async with aclosing(await self._submit(answer, copy(params))) as second:
                async for result in second:
                    yield result

        return outputs()

    def _good_tokens(self) -> tuple[list[int], int]:
        """The tokens behind the transcript so far, and the length of their text.

        They end where the model ended a token, as it goes on best from there.
        """
        good = self.transcript.good_length
        encoded = self._tokenizer(  # type: ignore[call-arg]
            self.transcript.output,
            add_special_tokens=False,
            return_offsets_mapping=True,
        )
        ends = [end for start, end in encoded["offset_mapping"] if start < good]
        return encoded["input_ids"][: len(ends)], max([good, *ends])

    def _retry_params(self, attempt: int, kept_tokens: int) -> SamplingParams:
        first = self._params
        assert first.max_tokens is not None
        return SamplingParams(
            temperature=max(first.temperature, _RETRY_TEMPERATURES[attempt]),
            top_p=min(first.top_p, _RETRY_TOP_P),
            top_k=first.top_k,
            min_p=first.min_p,
            # Seeded, so that the same request gives the same transcript.
            seed=(first.seed or 0) ^ attempt,
            max_tokens=max(1, first.max_tokens - kept_tokens),
            presence_penalty=first.presence_penalty,
            frequency_penalty=first.frequency_penalty,
            repetition_penalty=first.repetition_penalty,
            watermarking=first.watermarking,
            extra_args=first.extra_args,
            output_kind=first.output_kind,
            repetition_detection=first.repetition_detection,
        )

    async def _read(
        self, outputs: Outputs
    ) -> AsyncGenerator[TextDelta | Segment, None]:
        """Follow one engine request. Closing its outputs aborts it."""
        async with aclosing(outputs):
            async for result in outputs:
                (output,) = result.outputs
                if output.finish_reason in ("abort", "error"):
                    raise GenerationError(f"Decoding ended in {output.finish_reason}.")
                self.prompt_tokens = self.prompt_tokens or len(
                    result.prompt_token_ids or ()
                )
                self.completion_tokens += len(output.token_ids)
                for event in self.transcript.feed(output.text):
                    yield event
                if self.transcript.looping or output.finish_reason == "repetition":
                    self.finish_reason = "repetition"
                    return
        # An answer that the model itself broke off is no more whole than a cut one.
        self.finish_reason = "stop" if self.transcript.complete else "length"

    async def _run(self, outputs: Outputs) -> AsyncGenerator[TextDelta | Segment, None]:
        transcript = self.transcript
        for attempt in range(len(_RETRY_TEMPERATURES) + 1):
            async with aclosing(self._read(outputs)) as events:
                async for event in events:
                    yield event
            looped = self.finish_reason == "repetition"
            if not looped or attempt == len(_RETRY_TEMPERATURES):
                break
            logger.info(
                "Transcription %s looped after %d segments. Trying again from there.",
                self.request_id,
                len(transcript.segments),
            )
            kept, length = await asyncio.to_thread(self._good_tokens)
            for event in await asyncio.to_thread(transcript.rewind, length):
                yield event
            outputs = await self._generate(kept, self._retry_params(attempt, len(kept)))

        for event in await asyncio.to_thread(transcript.finish, looped):
            yield event
        if self.finish_reason != "stop":
            logger.warning(
                "Transcription %s is incomplete (finish_reason=%s): it reaches %.1f s.",
                self.request_id,
                self.finish_reason,
                transcript.segments[-1].end if transcript.segments else 0,
            )
