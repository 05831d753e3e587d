# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs the store's jobs on this server's engine."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from vllm import envs
from vllm.logger import init_logger
from vllm.v1.engine.exceptions import EngineShutdownError

from ..segments.formats.diarized import to_diarized
from ..segments.pipeline.admission import AudioAdmission
from ..segments.pipeline.transcriber import Capacity
from ..segments.pipeline.transcription import Transcription
from ..segments.server.request import get_options, warn_of_unused_fields
from ..segments.server.serving import SegmentServing
from ..segments.transcript.result import TranscriptionResult
from ..segments.transcript.segment import Segment
from . import payloads
from .database import STORE_ERRORS
from .job_queue import Claim, JobQueue
from .metrics import JobMetrics
from .progress import ProgressLog
from .protocol import JobError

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


class JobRunner:
    def __init__(
        self, serving: SegmentServing, queue: JobQueue, is_draining: Callable[[], bool]
    ) -> None:
        self._serving, self._queue, self._is_draining = serving, queue, is_draining
        self._admission = _JobAdmission(serving.transcriber.capacity())
        self._metrics = JobMetrics(serving.models.model_name())
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._seconds_done: dict[str, float] = {}
        self._may_start = asyncio.Event()
        self._closed = asyncio.Event()

    @property
    def _is_stopping(self) -> bool:
        return self._closed.is_set() or self._is_draining()

    def wake(self) -> None:
        """Look for a new job now."""
        self._may_start.set()

    def _note_start(self, claim: Claim, earlier: TranscriptionResult) -> None:
        # The job may have been queued by another server's clock.
        waited = max(0, time.time() - claim.queued_at)
        self._metrics.wait.observe(waited)
        logger.info(
            "Job %s runs: request=%s waited=%.1fs done=%.1fs",
            claim.id,
            claim.request_id or "unknown",
            waited,
            earlier.segments[-1].end if earlier.segments else 0,
        )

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
        serving, queue, id = self._serving, self._queue, claim.id
        try:
            request = await asyncio.to_thread(
                payloads.load_request, claim.request, claim.audio
            )
            request = payloads.for_every_format(request)
            # With `--scheduling-policy priority`, other requests go first.
            engine = await serving.make_engine(request, None, id, priority=1)
            options = get_options(request, serving.default_sampling_params)
            progress = ProgressLog(claim.progress)
            earlier = await asyncio.to_thread(progress.load)
            async with serving.transcriber.transcribe(
                engine,
                options,
                claim.audio,
                request.file.filename,
                [self._admission],
                earlier,
            ) as transcription:
                started.set()
                self._note_start(claim, earlier)
                result = transcription.result
                for warning in warn_of_unused_fields(request):
                    result.warn(warning)
                with self._metrics.run.time():
                    await self._finish(id, transcription, progress)
            answer = await asyncio.to_thread(
                lambda: to_diarized(
                    result, True, bool(request.include)
                ).model_dump_json()
            )
            return partial(queue.complete, id, answer.encode(), result.duration)
        except Exception as error:
            if self._is_stopping or isinstance(error, EngineShutdownError):
                return partial(queue.give_back, id)
            info = serving.create_error_response(error).error
            if info.code < 500:
                cause = JobError(code="invalid_request", message=info.message)
                return partial(queue.fail, id, cause)
            logger.exception("Job %s broke down.", id)
            message = f"The job broke down each time that it ran. {info.message}"
            cause = JobError(code="server_error", message=message)
            return partial(queue.retry, id, cause)

    async def _run(self, claim: Claim, started: asyncio.Event) -> None:
        try:
            record = await self._transcribe(claim, started)
            # On a full disk, the transcript waits here until there is room.
            while not await self._try(record):
                await asyncio.sleep(_POLL_S)
        except asyncio.CancelledError:
            await self._try(partial(self._queue.give_back, claim.id))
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
                    claim = await asyncio.to_thread(self._queue.claim, names)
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
                unwanted |= self._queue.report(progress)
                self._queue.sweep()
                for name, value in self._queue.measure().items():
                    self._metrics.gauges[name].set(value)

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
