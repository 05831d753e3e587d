# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One recording's way from a file to its transcript.

bytes → windows → segments → speakers → word times → result

One pass is the case of one window.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

from vllm.exceptions import VLLMClientError
from vllm.logger import init_logger
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.multimodal.media.audio_stream import AudioWarning

from ._budget import TokenBudget
from ._engine import Engine
from ._prefetch import Prefetched
from ._recording import Recording
from ._source import (
    Job,
    PassEnd,
    RecordingDecoder,
    TranscriptionOptions,
    WindowEvent,
    WindowEvents,
    WindowPlan,
)
from ._speakers import SpeakerIds, decode_reference
from .admission import AudioAdmission
from .metrics import get_metrics
from .transcriber import Transcriber
from .transcript import TextDelta
from .transcript.channels import ChannelMerger
from .transcript.result import TranscriptionResult
from .transcript.windows import Window

logger = init_logger(__name__)

_Events = AsyncGenerator[TextDelta | Segment, None]

_UNUSED_PREDICTION = (
    "prediction has no effect on this request. It needs a model that answers in "
    """passes, and --speculative-config '{"method": "prediction"}'."""
)


@dataclass
class _Batch:
    """A window of each channel, being decoded."""

    jobs: list[tuple[Window, Prefetched[WindowEvent]]]
    exit_stack: AsyncExitStack
    """Stops the jobs, and frees the batch's place."""


class Transcription:
    """Call `start`, read `events`, and then `aclose`, also after an error."""

    def __init__(
        self, transcriber: Transcriber, engine: Engine, options: TranscriptionOptions
    ) -> None:
        language = (options.language or "").lower().split("-")[0]
        self.request_id = engine.request_id
        self.result = TranscriptionResult(language in transcriber.no_space_languages)
        self.result.known_speaker_names += options.known_speakers
        if options.logprobs:
            options = replace(options, sampling_params=copy(options.sampling_params))
            options.sampling_params.logprobs = 0
        self._transcriber = transcriber
        self._engine = engine
        self._options = options
        self._model_name = engine.model_name
        # Further lines in which each batch waits. They do not change the windows.
        self._admissions: list[AudioAdmission] = []
        self._window_count = 0
        self._outcome = "abort"
        self._started_at = time.monotonic()
        self._exit_stack = AsyncExitStack()
        self._exit_stack.callback(self._report)
        self._open_batches: set[AsyncExitStack] = set()
        self._exit_stack.push_async_callback(self._close_batches)

    async def start(
        self, file: BinaryIO, filename: str | None = None, _only_check: bool = False
    ) -> None:
        """Refuse whatever is wrong with the request, and submit its first windows."""
        transcriber, options = self._transcriber, self._options
        try:
            plan = await asyncio.to_thread(transcriber.plan, options)
            self._recording = Recording(
                transcriber, file, filename, options, self.result
            )
            self._exit_stack.callback(self._recording.close)
            await self._recording.measure(plan)
            self._decoder = await self._open_decoder(plan)
            if _only_check:
                self._recording.check_start()
                self._outcome = "checked"
                return
            self._places = asyncio.Semaphore(
                max(1, plan.parallel_windows // self._recording.channels)
            )
            self._batches = Prefetched(self._all_batches(await self._next_batch()))
            self._exit_stack.push_async_callback(self._batches.aclose)
        except Exception as error:
            is_refusal = isinstance(error, VLLMClientError | ValueError)
            self._outcome = "refused" if is_refusal else "error"
            raise

    async def _check(self, file: BinaryIO, filename: str | None) -> tuple[float, int]:
        """Only refuse what is wrong. Returns the file's duration and channels."""
        async with aclosing(self):
            await self.start(file, filename, _only_check=True)
        return self._expected_duration, self._recording.channels

    @property
    def _expected_duration(self) -> float:
        """After `start`, about how long the recording is."""
        return self._recording.seconds

    async def events(self) -> _Events:
        """The transcript's words and segments, in order. `result` has them too."""
        merger = ChannelMerger()
        try:
            async for batch in self._batches:
                async with batch.exit_stack:
                    channels = [
                        await batch.exit_stack.enter_async_context(
                            aclosing(self._finish_window(*job))
                        )
                        for job in batch.jobs
                    ]
                    events: AsyncIterator[TextDelta | Segment] = channels[0]
                    if len(channels) > 1:
                        events = merger.merge(channels, [w.end for w, _ in batch.jobs])
                    async for event in events:
                        for added in self.result.add(event):
                            yield added
            for segment in merger.release():
                for added in self.result.add(segment):
                    yield added
            self._outcome = self.result.finish_reason
        except Exception:
            self._outcome = "error"
            raise
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        await self._exit_stack.aclose()

    async def _open_decoder(self, plan: WindowPlan) -> RecordingDecoder:
        transcriber, options = self._transcriber, self._options
        references = {
            name: await transcriber.run_decoder(
                partial(decode_reference, name, data, transcriber.limits)
            )
            for name, data in options.known_speakers.items()
        }
        max_tokens = options.sampling_params.max_tokens
        budget = TokenBudget(max_tokens) if max_tokens else None
        ids = SpeakerIds(references, options.max_speakers, self._recording.channels)
        job = Job(self._engine, options, plan, self.result, budget, references, ids)
        end = min(options.end or self._expected_duration, self._expected_duration)
        job = replace(job, _seconds=end - options.start)
        if options.prediction and not transcriber._source._uses_predictions:
            self.result.warn(AudioWarning("unused_fields", _UNUSED_PREDICTION))
        return await transcriber._source.open(job)

    async def _decode(self, window: Window, is_whole: bool) -> WindowEvents:
        # A hole in the recording, or a channel that is off, has no words.
        if is_whole or not window.is_silent:
            async with aclosing(self._decoder.decode(window)) as events:
                async for event in events:
                    yield event

    async def _next_batch(self) -> _Batch:
        """Wait for a place, decode the next windows, and submit them."""
        metrics, recording = get_metrics(), self._recording
        exit_stack = AsyncExitStack()
        self._open_batches.add(exit_stack)
        exit_stack.callback(self._open_batches.discard, exit_stack)
        await exit_stack.enter_async_context(self._places)
        # Each batch queues anew, so other uploads get their turns in between.
        with metrics.waiting.labels(self._model_name).track_inprogress():
            for admission in self._admissions + recording.admissions:
                hold = admission.hold(recording.next_seconds)
                await exit_stack.enter_async_context(hold)
        self._engine.check_running()
        windows = await recording.next_windows()
        is_whole = recording.finished and len(windows) == 1 and not self._window_count
        batch = _Batch([], exit_stack)
        for window in windows:
            events = self._decode(window, is_whole)
            batch.jobs.append((window, job := Prefetched(events)))
            exit_stack.push_async_callback(job.aclose)
            self._window_count += 1
        # The batch's reader must not keep its audio in memory.
        exit_stack.callback(batch.jobs.clear)
        return batch

    async def _all_batches(self, first: _Batch) -> AsyncGenerator[_Batch, None]:
        yield first
        while not self._recording.finished:
            yield await self._next_batch()

    async def _close_batches(self) -> None:
        await asyncio.gather(*(stack.aclose() for stack in list(self._open_batches)))

    async def _finish_window(
        self, window: Window, events: AsyncIterator[WindowEvent]
    ) -> _Events:
        """Give a window's segments their speakers, and their words times."""
        async for event in self._decoder.name_speakers(events, window):
            if isinstance(event, Segment) and self._options.time_words:
                language = self._options.language
                yield await self._transcriber.time_words(event, window, language)
            elif not isinstance(event, PassEnd):
                yield event
        metrics = get_metrics()
        metrics.windows.labels(self._model_name).inc()
        metrics.audio_seconds.labels(self._model_name).inc(window.duration)

    def _report(self) -> None:
        if self._outcome == "checked":
            return
        get_metrics().finished.labels(self._model_name, self._outcome).inc()
        codes = dict.fromkeys(warning.code for warning in self.result.warnings)
        log = logger.info if self._outcome in ("stop", "refused") else logger.warning
        log(
            "Transcription %s: outcome=%s duration=%.1fs windows=%d elapsed=%.1fs "
            "warnings=%s",
            self.request_id,
            self._outcome,
            self.result.duration,
            self._window_count,
            time.monotonic() - self._started_at,
            ",".join(codes) or "none",
        )
