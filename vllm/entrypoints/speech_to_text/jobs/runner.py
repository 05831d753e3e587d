# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Accepts jobs into the store, and runs the store's jobs on this server's engine."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from prometheus_client import Gauge

from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.v1.engine.exceptions import EngineShutdownError

from ..segments.decoding.engine import Engine
from ..segments.decoding.options import TranscriptionOptions
from ..segments.formats.diarized import to_diarized
from ..segments.pipeline.admission import AudioAdmission
from ..segments.pipeline.transcriber import Capacity
from ..segments.pipeline.transcription import Transcription
from ..segments.server.request import get_options, warn_of_unused_fields
from ..segments.server.serving import SegmentServing
from ..segments.transcript.segment import Segment
from ..transcription.protocol import TranscriptionRequest
from . import payloads
from .progress import ProgressLog
from .protocol import JobError
from .store import STORE_ERRORS, Claim, JobStore, Upload, use_store

logger = init_logger(__name__)

# How often the store is read for what other servers have done to it.
_POLL_S = 1.0


class _JobAdmission(AudioAdmission):
    """Leaves half of the engine, and of the memory for audio, to other requests."""

    def __init__(self, capacity: Capacity) -> None:
        memory_seconds = envs.VLLM_MAX_AUDIO_INFLIGHT_S or math.inf
        super().__init__(min(capacity.seconds, memory_seconds) / 2)
        self._max_windows = max(1, capacity.windows // 2)

    def _fits(self, seconds: float) -> bool:
        return len(self._admitted) < self._max_windows and super()._fits(seconds)


def _make_gauges(model: str) -> dict[str, Gauge]:
    """One for each figure of `JobStore.measure`."""

    def gauge(name: str, documentation: str) -> Gauge:
        return Gauge(
            f"vllm:transcription_{name}",
            documentation,
            ["model_name"],
            # All API servers read the same store.
            multiprocess_mode="livemostrecent",
        ).labels(model)

    return {
        "queued": gauge("jobs_queued", "Jobs in the store that wait to start."),
        "in_progress": gauge("jobs_in_progress", "Jobs in the store that are running."),
        "seconds_left": gauge("jobs_seconds_left", "Seconds of audio still to do."),
        "bytes": gauge("store_bytes", "What counts against the store's size limit."),
    }


class JobRunner:
    def __init__(
        self, serving: SegmentServing, store: JobStore, is_draining: Callable[[], bool]
    ) -> None:
        self._serving, self._store, self._is_draining = serving, store, is_draining
        self._admission = _JobAdmission(serving.transcriber.capacity())
        self._gauges = _make_gauges(serving.models.model_name())
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._seconds_done: dict[str, float] = {}
        self._may_start = asyncio.Event()
        self._closed = asyncio.Event()

    @property
    def _is_stopping(self) -> bool:
        return self._closed.is_set() or self._is_draining()

    async def _prepare(
        self, request: TranscriptionRequest
    ) -> tuple[Engine, TranscriptionOptions]:
        # With `--scheduling-policy priority`, other requests go first.
        engine = await self._serving.make_engine(request, None, priority=1)
        return engine, get_options(request, self._serving.default_sampling_params)

    async def accept(self, request: TranscriptionRequest, raw: Request) -> Response:
        """Refuse what can be refused at once, and store the rest as a job."""
        if request.stream:
            raise VLLMValidationError("A job cannot stream.", parameter="stream")
        named = request.model
        if error := await self._serving._check_model(request):
            return JSONResponse(error.model_dump(), error.error.code)
        # That check replaces one of OpenAI's names, for which any model will do.
        if request.model != named:
            request.model = None
        audio, stored = request.file.file, payloads.dump_request(request)
        engine, options = await self._prepare(payloads.for_every_format(request))
        recording = await self._serving.transcriber.check(
            engine, options, audio, request.file.filename
        )
        key = ownerless_key = fingerprint = None
        if header := raw.headers.get("idempotency-key"):
            authorization = raw.headers.get("authorization", "")
            key, ownerless_key = payloads.idempotency_keys(header, authorization)
            fingerprint = await run_in_threadpool(payloads.fingerprint, stored, audio)
        upload = Upload(
            audio,
            stored,
            request.model or None,
            round(recording.seconds, 3),
            recording.channels,
            payloads.answer_fields(request),
            key,
            fingerprint,
            ownerless_key,
        )
        job = await use_store(self._store.add, upload)
        self._may_start.set()
        return JSONResponse(job.model_dump(), 202)

    async def _finish(
        self, id: str, transcription: Transcription, progress: ProgressLog
    ) -> None:
        """Run to the end, and save each segment as it is finished."""
        try:
            async with aclosing(transcription.events()) as events:
                async for event in events:
                    if isinstance(event, Segment):
                        await asyncio.to_thread(progress.save, transcription.result)
                        self._seconds_done[id] = max(self._seconds_done[id], event.end)
        except Exception:
            if self._is_stopping:
                # The engine fails whatever it runs as it stops. The job will go on.
                transcription.outcome = "abort"
            raise

    async def _transcribe(
        self, claim: Claim, started: asyncio.Event
    ) -> Callable[[], None]:
        """Run a job. Returns the call that records how it went."""
        store, id = self._store, claim.id
        try:
            request = await asyncio.to_thread(
                payloads.load_request, claim.request, claim.audio
            )
            request = payloads.for_every_format(request)
            engine, options = await self._prepare(request)
            progress = ProgressLog(claim.progress)
            earlier = await asyncio.to_thread(progress.load)
            if earlier.segments:
                logger.info("A job goes on from %.1f s.", earlier.segments[-1].end)
            async with self._serving.transcriber.transcribe(
                engine,
                options,
                claim.audio,
                request.file.filename,
                [self._admission],
                earlier,
            ) as transcription:
                started.set()
                result = transcription.result
                for warning in warn_of_unused_fields(request):
                    result.warn(warning)
                await self._finish(id, transcription, progress)
            answer = await asyncio.to_thread(
                lambda: to_diarized(
                    result, True, bool(request.include)
                ).model_dump_json()
            )
            return partial(store.complete, id, answer.encode(), result.duration)
        except Exception as error:
            if self._is_stopping or isinstance(error, EngineShutdownError):
                return partial(store.give_back, id)
            info = self._serving.create_error_response(error).error
            if info.code < 500:
                cause = JobError(code="invalid_request", message=info.message)
                return partial(store.fail, id, cause)
            logger.exception("Job %s broke down.", id)
            message = f"The job broke down each time that it ran. {info.message}"
            cause = JobError(code="server_error", message=message)
            return partial(store.retry, id, cause)

    async def _run(self, claim: Claim, started: asyncio.Event) -> None:
        try:
            record = await self._transcribe(claim, started)
            # On a full disk, the transcript waits here until there is room.
            while not await self._try(record):
                await asyncio.sleep(_POLL_S)
        except asyncio.CancelledError:
            await self._try(partial(self._store.give_back, claim.id))
            raise

    async def _start(self, claim: Claim) -> None:
        """Returns once the job has found room, so that only one job waits for it."""
        started = asyncio.Event()

        def free(_: object) -> None:
            del self._tasks[claim.id], self._seconds_done[claim.id]
            claim.close()
            started.set()
            self._may_start.set()

        self._seconds_done[claim.id] = 0
        self._tasks[claim.id] = task = asyncio.create_task(self._run(claim, started))
        task.add_done_callback(free)
        await started.wait()

    async def _try(self, work: Callable[[], object]) -> bool:
        try:
            await asyncio.to_thread(work)
        except STORE_ERRORS as error:
            logger.warning_once("The job store cannot be used: %s", str(error))
            return False
        return True

    async def _start_jobs(self) -> None:
        models = self._serving.models
        while not self._is_stopping:
            self._may_start.clear()
            names = [m.name for m in models.base_model_paths] + [*models.lora_requests]
            claim = None
            if not self._serving.engine_client.errored:
                # `_watch_store` logs what is wrong with the store.
                with suppress(*STORE_ERRORS):
                    claim = await asyncio.to_thread(self._store.claim, names)
            if claim:
                await self._start(claim)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._may_start.wait(), _POLL_S)

    async def _watch_store(self, starting: asyncio.Task[None]) -> None:
        """Report progress and stop unwanted jobs, until nothing runs any more."""
        while self._tasks or not starting.done():
            tasks, unwanted = dict(self._tasks), set[str]()

            def update(progress: dict[str, float], unwanted: set[str]) -> None:
                unwanted |= self._store.report(progress)
                self._store.sweep()
                for name, value in self._store.measure().items():
                    self._gauges[name].set(value)

            await self._try(partial(update, dict(self._seconds_done), unwanted))
            for id, task in tasks.items():
                if (id in unwanted or self._is_stopping) and not task.cancelling():
                    task.cancel()
            await asyncio.sleep(0.05 if self._is_stopping else _POLL_S)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At its end, the jobs that still run go back to the queue."""
        starting = asyncio.create_task(self._start_jobs())
        watching = asyncio.create_task(self._watch_store(starting))
        try:
            yield
        finally:
            self._closed.set()
            self._may_start.set()
            await asyncio.gather(starting, watching)
