# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The transcription route, for a model with an adapter."""

import asyncio
import io
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, BinaryIO

from anyio import CancelScope
from fastapi import Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from vllm import envs
from vllm.entrypoints.generate.base.protocol import RequestResponseMetadata
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, UsageInfo
from vllm.entrypoints.serve.utils.sse_keep_alive import with_sse_keep_alive
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.multimodal.media.audio_stream import DecoderCrashedError
from vllm.utils.mem_constants import MiB_bytes

from ...transcription.protocol import TranscriptionRequest, TranscriptionResponseVariant
from ..decoding.engine import Engine
from ..decoding.metrics import get_metrics
from ..decoding.prefetch import Prefetched
from ..pipeline.transcriber import Transcriber
from ..pipeline.transcription import Transcription
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment, TextDelta
from .events import EventWriter
from .form import FetchingServing
from .request import OPENAI_MODELS, get_options, is_plain, warn_of_unused_fields
from .responses import create_full_response, create_http_response

logger = init_logger(__name__)


class _EventStream(StreamingResponse):
    """Frees its request however the connection ends."""

    def __init__(
        self, events: AsyncGenerator[str, None], exit_stack: AsyncExitStack
    ) -> None:
        super().__init__(events, media_type="text/event-stream")
        self._exit_stack = exit_stack
        exit_stack.push_async_callback(events.aclose)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with CancelScope(shield=True):
                await self._exit_stack.aclose()


class SegmentServing(FetchingServing):
    """Transcribes recordings of any length, with the same speakers throughout."""

    # Set while a server runs the jobs of a store.
    accept_job: Callable[..., Awaitable[Response]] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.transcriber = Transcriber(
            self.engine_client.vllm_config,
            self._preprocess_executor,
            self.engine_client,
        )
        self.audio_limits = self.transcriber.limits
        largest = get_metrics().max_file_bytes.labels(self.models.model_name())
        largest.set(self.audio_limits.max_file_bytes)
        if not self.transcriber.source.stock_formats:
            # Each line of a batch holds its whole file in memory while it runs.
            self.default_batch_inflight = 16
            logger.info(
                "The longest recording that this server takes is %g s, and %g s in one "
                "pass.",
                self.audio_limits.longest()[0],
                self.transcriber.longest_plain_pass_s(),
            )

    def shutdown(self) -> None:
        self.transcriber.shutdown()
        super().shutdown()

    async def _check_model(self, request: Any) -> ErrorResponse | None:
        """One of OpenAI's names, unless it is served, stands for the base model."""
        name, models = request.model or "", self.models
        is_served = models.is_base_model(name) or name in models.lora_requests
        if name.startswith(OPENAI_MODELS) and not is_served:
            request.model = models.model_name()
        return await super()._check_model(request)

    async def make_engine(
        self,
        request: TranscriptionRequest,
        raw_request: Request | None,
        default_id: str | None = None,
        **options: Any,
    ) -> Engine:
        lora_request = self._maybe_get_adapters(request)
        trace_headers = None
        if raw_request:
            trace_headers = await self._get_trace_headers(raw_request.headers)
        # The client may choose the id, and it is logged.
        base_id = self._base_request_id(raw_request, default_id)
        request_id = f"{self.task_type}-{base_id}"
        return Engine.of(
            self.engine_client,
            request_id.encode("unicode_escape").decode(),
            partial(self._log_inputs, lora_request=lora_request),
            lora_request=lora_request,
            trace_headers=trace_headers,
            data_parallel_rank=self._get_data_parallel_rank(raw_request),
            **options,
        )

    async def _start(
        self,
        file: BinaryIO,
        request: TranscriptionRequest,
        raw_request: Request | None,
        exit_stack: AsyncExitStack,
    ) -> Transcription:
        """Do all that can end in a 4xx. `exit_stack` gets what must be freed."""
        self._preflight()
        request.model = request.model or self.models.model_name()
        options = get_options(request, self.default_sampling_params)
        if request.response_format == "verbose_json" and (
            self.model_cls.supports_segment_timestamp
        ):
            # Whisper's clients judge a segment by its `avg_logprob`.
            options.sampling_params.logprobs = 0
        engine = await self.make_engine(request, raw_request)
        filename = request.file.filename if request.file else None
        transcription = await exit_stack.enter_async_context(
            self.transcriber.transcribe(engine, options, file, filename)
        )
        if raw_request:
            self._track_usage(transcription, raw_request, exit_stack)
        for warning in warn_of_unused_fields(request):
            transcription.result.warn(warning)
        return transcription

    @staticmethod
    def _track_usage(
        transcription: Transcription, raw_request: Request, exit_stack: AsyncExitStack
    ) -> None:
        metadata = RequestResponseMetadata(request_id=transcription.request_id)
        raw_request.state.request_metadata = metadata

        @exit_stack.callback
        def record() -> None:
            result = transcription.result
            metadata.final_usage_info = UsageInfo(
                prompt_tokens=result.prompt_tokens,
                completion_tokens=result.completion_tokens,
                total_tokens=result.prompt_tokens + result.completion_tokens,
            )

    async def _transcribe(
        self, file: BinaryIO, request: TranscriptionRequest, raw_request: Request | None
    ) -> TranscriptionResult:
        async with AsyncExitStack() as exit_stack:
            transcription = await self._start(file, request, raw_request, exit_stack)
            return await transcription.finish()

    async def _write_events(
        self,
        request: TranscriptionRequest,
        transcription: Transcription,
        events: Prefetched[TextDelta | Segment],
    ) -> AsyncGenerator[str, None]:
        writer = EventWriter(
            request,
            transcription.request_id,
            round(transcription.recording.seconds, 3),
        )
        try:
            async for event in events:
                if data := writer.write(event, transcription.result):
                    yield data
            yield await asyncio.to_thread(writer.write_done, transcription.result)
        except Exception as error:
            logger.exception("Error in %s stream generator.", self.task_type)
            yield f"data: {self.create_streaming_error_response(error)}\n\n"
        yield "data: [DONE]\n\n"

    async def _stream(
        self, request: TranscriptionRequest, raw_request: Request
    ) -> Response:
        async with AsyncExitStack() as exit_stack:
            file = request.file.file
            transcription = await self._start(file, request, raw_request, exit_stack)
            # The text waits for a slow reader. The audio and the engine do not.
            events = Prefetched(transcription.events())
            exit_stack.push_async_callback(events.aclose)
            args = getattr(raw_request.app.state, "args", None)
            interval = float(getattr(args, "sse_keep_alive_interval", 0))
            data = self._write_events(request, transcription, events)
            return _EventStream(
                with_sse_keep_alive(data, interval), exit_stack.pop_all()
            )

    async def _measure(self, file: BinaryIO, filename: str | None) -> float | None:
        """The duration, or `None` for a file that would be refused."""
        loop, transcriber = asyncio.get_running_loop(), self.transcriber
        reader = transcriber.limits.open(
            file, filename=filename, workers=transcriber.workers
        )
        try:
            return await loop.run_in_executor(self._preprocess_executor, reader.measure)
        except DecoderCrashedError:
            raise  # vLLM's handler would read it in the server's own process.
        except (ValueError, VLLMValidationError):
            return None

    async def _goes_to_stock(
        self, request: TranscriptionRequest, file: BinaryIO
    ) -> bool:
        """A plain request keeps vLLM's own answer, unless it is past vLLM's limits."""
        if not is_plain(request, self.transcriber.source):
            return False
        if request.use_beam_search:
            return True
        if file.seek(0, io.SEEK_END) > envs.VLLM_MAX_AUDIO_CLIP_FILESIZE_MB * MiB_bytes:
            return False
        if (seconds := await self._measure(file, None)) is None:
            # vLLM's handler has decoders of its own, and says what is wrong. But it
            # does not know the name, which a file with no header needs.
            return await self._measure(file, request.file.filename) is None
        longest = self.max_audio_decode_duration_s or math.inf
        if request.response_format not in ("json", "text"):
            # Its timed formats lose the sentence that a cut falls into.
            longest = min(longest, self.asr_config.max_audio_clip_s or math.inf)
        return seconds <= longest

    async def respond(
        self, request: TranscriptionRequest, raw_request: Request
    ) -> Response:
        """Answer over HTTP. The upload is decoded where it lies, and never copied."""
        if request.background and self.accept_job:
            return await self.accept_job(request, raw_request)
        if error := await self._check_model(request):
            return JSONResponse(error.model_dump(), error.error.code)
        await self.fetch_file(request)
        if await self._goes_to_stock(request, request.file.file):
            await request.file.seek(0)
            return await super().respond(request, raw_request)
        if request.stream:
            return await self._stream(request, raw_request)
        result = await self._transcribe(request.file.file, request, raw_request)
        return await asyncio.to_thread(create_http_response, request, result)

    async def create_transcription(
        self,
        audio_data: bytes,
        request: TranscriptionRequest,
        raw_request: Request | None = None,
    ) -> TranscriptionResponseVariant | AsyncGenerator[str, None] | ErrorResponse:
        """Answer a line of a batch. Subtitles come in the answer's `text`."""
        # Only a request that `respond` has left to vLLM's handler has a connection.
        if raw_request or await self._goes_to_stock(request, io.BytesIO(audio_data)):
            return await super().create_transcription(audio_data, request, raw_request)
        if request.stream:
            raise VLLMValidationError("A batch cannot stream.", parameter="stream")
        if error := await self._check_model(request):
            return error
        result = await self._transcribe(io.BytesIO(audio_data), request, raw_request)
        return await asyncio.to_thread(create_full_response, request, result)
