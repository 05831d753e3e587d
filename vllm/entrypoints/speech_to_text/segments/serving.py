# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The speech-to-text routes, for models that write segments."""

import io
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, BinaryIO, NoReturn, cast

import numpy as np
from anyio import CancelScope
from fastapi import Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from vllm import envs
from vllm.config import ModelConfig
from vllm.entrypoints.generate.base.protocol import RequestResponseMetadata
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, UsageInfo
from vllm.entrypoints.serve.utils.sse_keep_alive import with_sse_keep_alive
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TokensPrompt
from vllm.logger import init_logger
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces_segments import (
    Segment,
    SupportsSegmentTranscription,
)
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.sampling_params import SamplingParams
from vllm.utils.async_utils import make_async_with_semaphore

from ..base.serving import asr_inter_chunk_separator
from ..transcription.protocol import TranscriptionRequest, TranscriptionResponseVariant
from ..transcription.serving import OpenAIServingTranscription
from . import options
from .admission import AudioAdmission
from .answers import PLAIN_MEDIA_TYPES, StreamEvents, whole_answer
from .decoding import Decoding, Outputs
from .transcript import TextDelta, Transcript

logger = init_logger(__name__)


@dataclass
class _Job:
    duration_s: float
    decoding: Decoding
    events: AsyncGenerator[TextDelta | Segment, None]


class _EventStream(StreamingResponse):
    """Frees its request however the connection ends."""

    def __init__(self, events: AsyncGenerator[str, None], held: AsyncExitStack) -> None:
        super().__init__(events, media_type="text/event-stream")
        self._held = held
        held.push_async_callback(events.aclose)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with CancelScope(shield=True):
                await self._held.aclose()


class SegmentServing(OpenAIServingTranscription):
    """Sends a recording to the model whole, so that speakers keep their ids."""

    # Each line of a batch holds its whole file in memory while it runs.
    default_batch_inflight = 16

    @staticmethod
    def serves(model_config: ModelConfig) -> bool:
        model_cls = get_model_cls(model_config)
        return issubclass(model_cls, SupportsSegmentTranscription)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._admission = AudioAdmission(envs.VLLM_MAX_AUDIO_INFLIGHT_S)
        self._in_worker = make_async_with_semaphore(
            lambda work, file: work(file), executor=self._preprocess_executor
        )
        logger.info(
            "The longest recording that this server takes is %g s, set by %s.",
            *self.audio_limits.longest(),
        )

    @cached_property
    def _segment_model(self) -> type[SupportsSegmentTranscription]:
        return cast(type[SupportsSegmentTranscription], self.model_cls)

    @property
    def audio_limits(self) -> AudioLimits:
        return self._segment_model.get_audio_limits(self.model_config)

    def _prompt(self, request: TranscriptionRequest, audio: np.ndarray) -> TokensPrompt:
        params = request.build_stt_params(
            audio, self.asr_config, self.model_config, self.task_type
        )
        params.hotwords = options.hotwords(request)
        return cast(TokensPrompt, self.model_cls.get_generation_prompt(params))

    async def _start(
        self,
        file: BinaryIO,
        request: TranscriptionRequest,
        raw_request: Request | None,
        held: AsyncExitStack,
    ) -> _Job:
        """Check, decode and submit. `held` gets what must be freed afterwards."""
        self._preflight()
        request.model = request.model or self.models.model_name()
        request_id = f"{self.task_type}-{self._base_request_id(raw_request)}"
        metadata = RequestResponseMetadata(request_id=request_id)
        trace_headers = None
        if raw_request:
            raw_request.state.request_metadata = metadata
            trace_headers = await self._get_trace_headers(raw_request.headers)

        # What is wrong with the request is said before its audio costs anything.
        options.refuse_unsupported(request)
        self._prompt(request, np.zeros(1, np.float32))
        max_len = self.model_config.max_model_len
        budget = request.max_completion_tokens
        params = request.to_sampling_params(
            max_len if budget is None else budget, self.default_sampling_params
        )
        limits = self.audio_limits
        limits.check_file_size(file.seek(0, io.SEEK_END))
        seconds = await self._in_worker(limits.measure, file)
        await held.enter_async_context(self._admission.hold(seconds))
        audio = await self._in_worker(limits.decode, file)
        duration_s = len(audio) / limits.sample_rate
        prompt = self._prompt(request, audio)
        lora_request = self._maybe_get_adapters(request)
        attempts = count()

        async def submit(answer: list[int], params: SamplingParams) -> Outputs:
            # Rendered anew, so that vLLM's caches say what they still hold.
            ids = prompt["prompt_token_ids"] + answer
            (engine_input,) = await self.renderer.render_cmpl_async(
                [cast(TokensPrompt, {**prompt, "prompt_token_ids": ids})]
            )
            used = self._extract_prompt_len(engine_input)
            if used >= max_len:
                raise VLLMValidationError(
                    f"The audio and its prompt take {used} tokens, which leaves none "
                    f"of {max_len} for the transcript. Shorten them, or raise "
                    "--max-model-len."
                )
            params.max_tokens = min(params.max_tokens or max_len, max_len - used)
            attempt = next(attempts)
            engine_id = f"{request_id}-retry{attempt}" if attempt else request_id
            self._log_inputs(engine_id, engine_input, params, lora_request)
            return self.engine_client.generate(
                engine_input,
                params,
                engine_id,
                lora_request=lora_request,
                trace_headers=trace_headers,
                data_parallel_rank=self._get_data_parallel_rank(raw_request),
            )

        transcript = Transcript(
            partial(self._segment_model.get_segment_parser, duration_s),
            asr_inter_chunk_separator(
                (request.language or "").split("-")[0],
                self.model_cls.no_space_languages,
            ),
        )
        tokenizer = self.renderer.get_tokenizer()
        decoding = Decoding(request_id, transcript, tokenizer, params, submit)
        held.callback(self._record_usage, metadata, decoding)
        events = await held.enter_async_context(aclosing(await decoding.start()))
        return _Job(duration_s, decoding, events)

    @staticmethod
    def _record_usage(metadata: RequestResponseMetadata, decoding: Decoding) -> None:
        metadata.final_usage_info = UsageInfo(
            prompt_tokens=decoding.prompt_tokens,
            completion_tokens=decoding.completion_tokens,
            total_tokens=decoding.prompt_tokens + decoding.completion_tokens,
        )

    async def _whole(
        self, file: BinaryIO, request: TranscriptionRequest, raw_request: Request | None
    ) -> TranscriptionResponseVariant:
        async with AsyncExitStack() as held:
            job = await self._start(file, request, raw_request, held)
            async for _ in job.events:
                pass
        return whole_answer(request, job.decoding, job.duration_s)

    async def _stream(
        self, request: TranscriptionRequest, job: _Job
    ) -> AsyncGenerator[str, None]:
        events = StreamEvents(request, job.decoding)
        try:
            async for news in job.events:
                if event := events.of(news):
                    yield event
            yield events.done()
        except Exception as error:
            logger.exception("Transcription %s failed.", job.decoding.request_id)
            yield f"data: {self.create_streaming_error_response(error)}\n\n"
        yield "data: [DONE]\n\n"

    async def respond(
        self, request: TranscriptionRequest, raw_request: Request
    ) -> Response:
        """Answer over HTTP. The upload is decoded where it lies, and never copied."""
        if error := await self._check_model(request):
            return JSONResponse(error.model_dump(), error.error.code)
        if request.stream:
            async with AsyncExitStack() as held:
                job = await self._start(request.file.file, request, raw_request, held)
                args = getattr(raw_request.app.state, "args", None)
                interval = float(getattr(args, "sse_keep_alive_interval", 0))
                events = with_sse_keep_alive(self._stream(request, job), interval)
                return _EventStream(events, held.pop_all())

        answer = (await self._whole(request.file.file, request, raw_request)).model_dump()
        headers = {"x-finish-reason": answer["finish_reason"]}
        if media_type := PLAIN_MEDIA_TYPES.get(request.response_format):
            return Response(answer["text"], headers=headers, media_type=media_type)
        return JSONResponse(answer, headers=headers)

    async def create_transcription(
        self,
        audio_data: bytes,
        request: TranscriptionRequest,
        raw_request: Request | None = None,
    ) -> TranscriptionResponseVariant | ErrorResponse:
        """Answer a line of a batch. Subtitles come in the answer's `text`."""
        if request.stream:
            raise VLLMValidationError("A batch cannot stream.", parameter="stream")
        error = await self._check_model(request)
        return error or await self._whole(io.BytesIO(audio_data), request, raw_request)

    async def create_translation(self, *args: object) -> NoReturn:
        raise VLLMValidationError(
            "This model does not do translation. Use /v1/audio/transcriptions."
        )
