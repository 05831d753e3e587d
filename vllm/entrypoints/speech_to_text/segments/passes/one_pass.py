# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes one answer, and goes on from its last good words after a loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from copy import copy

import msgspec

from vllm.exceptions import GenerationError
from vllm.logger import init_logger
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.tokenizers import TokenizerLike

from ..decoding.answer import Answer
from ..decoding.engine import Outputs
from ..decoding.loops import ENGINE_DETECTION
from ..decoding.scorer import Scorer
from ..transcript.segment import FinishReason, Segment, TextDelta

logger = init_logger(__name__)

_RETRY_TEMPERATURES = (0.2, 0.3, 0.4)
_RETRY_TOP_P = 0.95

# Submits the audio's prompt, followed by the start of an answer.
Submit = Callable[[list[int], SamplingParams], Awaitable[Outputs]]
Events = AsyncGenerator[TextDelta | Segment, None]


class TranscriptionPass:
    """One answer of the model, over as many engine requests as its loops take.

    A loop is retried at rising temperatures. Once a retry has reached further
    into the audio, the request's own settings return and the tries count anew.
    """

    def __init__(
        self,
        request_id: str,
        transcript: Answer,
        tokenizer: TokenizerLike,
        params: SamplingParams,
        submit: Submit,
        answer_start: str = "",
    ) -> None:
        self.request_id = request_id
        self.transcript = transcript
        self.finish_reason: FinishReason = "stop"
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.answer_tokens = 0
        """What `max_tokens` bounds: the completion without its discarded loops."""
        self.retries = 0
        self.retry_temperatures: Sequence[float] = _RETRY_TEMPERATURES
        self._tokenizer = tokenizer
        self._submit = submit
        self._answer_start = answer_start
        self._forced = tokenizer.encode(answer_start, add_special_tokens=False)
        self._params = copy(params)
        self._params.output_kind = RequestOutputKind.DELTA
        self._params.repetition_detection = ENGINE_DETECTION
        self._recovered = False
        # The rest of the tokens that a recovered retry was left in.
        self._unread = ""
        self._scorer = Scorer()
        self._scorer.add(answer_start, [(answer_start, None)])

    async def start(self) -> Events:
        """Submit the prompt, and return the words and segments as they come."""
        events = self._run(await self._submit(self._forced, copy(self._params)))
        return events if self._params.logprobs is None else self._scored(events)

    async def _scored(self, events: Events) -> Events:
        async with aclosing(events):
            async for event in events:
                yield self._scorer.score(event)

    def _good_tokens(self) -> tuple[list[int], int]:
        """The tokens behind the transcript so far, and the length of their text.

        They end where the model ended a token, as it goes on best from there.
        """
        good = max(self.transcript.good_length, len(self._answer_start))
        encoded = self._tokenizer(  # type: ignore[call-arg]
            self.transcript.output + self._unread,
            add_special_tokens=False,
            return_offsets_mapping=True,
        )
        ends = [end for start, end in encoded["offset_mapping"] if start < good]
        return encoded["input_ids"][: len(ends)], max([good, *ends])

    def _params_for(self, tries: int) -> SamplingParams:
        """The request's own settings, or those of a loop's retry number `tries`."""
        own = self._params
        fields = msgspec.structs.asdict(own)
        if own.max_tokens:
            fields["max_tokens"] = max(1, own.max_tokens - self.answer_tokens)
        if tries:
            fields["temperature"] = max(
                own.temperature, self.retry_temperatures[tries - 1]
            )
            fields["top_p"] = min(own.top_p, _RETRY_TOP_P)
            # Seeded, so that the same request gives the same transcript.
            fields["seed"] = (own.seed or 0) ^ (tries - 1)
        return SamplingParams(**fields)

    async def _follow(self, outputs: Outputs, is_retry: bool) -> Events:
        """Read one engine request until it ends, loops, or gets past a loop."""
        transcript = self.transcript
        reached = max((segment.end for segment in transcript.segments), default=0)
        advanced = self._recovered = False
        self._unread = ""
        async with aclosing(outputs):
            async for result in outputs:
                (output,) = result.outputs
                if output.finish_reason in ("abort", "error"):
                    raise GenerationError(f"Decoding ended in {output.finish_reason}.")
                self.prompt_tokens = self.prompt_tokens or len(
                    result.prompt_token_ids or ()
                )
                self.completion_tokens += len(output.token_ids)
                self.answer_tokens += len(output.token_ids)
                if self._params.logprobs is not None and output.logprobs:
                    steps = zip(output.logprobs, output.token_ids)
                    chosen = (step[id] for step, id in steps if step)
                    tokens = ((t.decoded_token or "", t.logprob) for t in chosen)
                    self._scorer.add(output.text, tokens)
                # A retry is read by the character, so that where it is left does
                # not depend on how many tokens happened to arrive together.
                texts = list(output.text) if is_retry else [output.text]
                for index, text in enumerate(texts, 1):
                    for event in transcript.feed(text):
                        yield event
                        if isinstance(event, Segment):
                            advanced |= is_retry and event.end > reached
                        else:
                            self._recovered = advanced
                    if self._recovered:
                        self._unread = output.text[index:]
                        return
                if output.finish_reason == "stop":
                    for event in transcript.stop():
                        yield event
                if transcript.ended:
                    break
                if transcript.looping or output.finish_reason == "repetition":
                    self.finish_reason = "repetition"
                    return
        self.finish_reason = "length"

    async def _run(self, outputs: Outputs) -> Events:
        transcript = self.transcript
        for event in transcript.feed(self._answer_start):
            yield event
        tries = 0
        while True:
            async with aclosing(self._follow(outputs, is_retry=tries > 0)) as events:
                async for event in events:
                    yield event
            if self._recovered:
                tries = 0
            elif self.finish_reason == "repetition" and tries < len(
                self.retry_temperatures
            ):
                tries += 1
                self.retries += 1
                logger.debug("Transcription %s looped: try %d.", self.request_id, tries)
            else:
                break
            kept, length = await asyncio.to_thread(self._good_tokens)
            self.answer_tokens = max(0, len(kept) - len(self._forced))
            unread = self._unread[: max(0, length - len(transcript.output))]
            rewound = await asyncio.to_thread(transcript.rewind, length)
            self._scorer.rewind(length)
            for event in rewound + transcript.feed(unread):
                yield event
            outputs = await self._submit(kept, self._params_for(tries))

        looped = self.finish_reason == "repetition"
        if looped:
            kept, _ = await asyncio.to_thread(self._good_tokens)
            self.answer_tokens = max(0, len(kept) - len(self._forced))
        last_events = await asyncio.to_thread(transcript.finish, looped)
        if transcript.complete and not looped:
            self.finish_reason = "stop"
        for event in last_events:
            yield event
