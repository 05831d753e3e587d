# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One recording's way from a file to its transcript.

bytes → windows → passes of the engine → speakers → word times → result

One pass is the case of one window.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

from vllm.exceptions import VLLMClientError
from vllm.logger import init_logger
from vllm.model_executor.models.interfaces_segments import Segment

from .live import LiveTranscriber
from .live.files import LiveFileTranscriber
from .metrics import get_metrics
from .passes.budget import TokenBudget
from .passes.engine import Engine
from .passes.linking import SpeakerLinker
from .passes.prefetch import Prefetched
from .passes.recording import Recording
from .passes.recovery import PassEnd, WindowTranscriber
from .passes.references import decode_reference, reference_clip
from .passes.roll_call import RollCall
from .transcriber import Transcriber, TranscriptionOptions, WindowPlan
from .transcript import TextDelta
from .transcript.channels import ChannelMerger
from .transcript.result import TranscriptionResult
from .transcript.windows import Window

logger = init_logger(__name__)

_Events = AsyncGenerator[TextDelta | Segment, None]


@dataclass
class _Batch:
    """A window of each channel, being decoded."""

    jobs: list[tuple[Window, Prefetched[TextDelta | Segment | PassEnd]]]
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
        self._transcriber = transcriber
        self._engine = engine
        self._options = options
        self._model_name = engine.model_name
        self._windows: WindowTranscriber | LiveFileTranscriber
        self._linker: SpeakerLinker | None = None
        self._window_count = 0
        self._outcome = "abort"
        self._started_at = time.monotonic()
        self._exit_stack = AsyncExitStack()
        self._exit_stack.callback(self._report)
        self._open_batches: set[AsyncExitStack] = set()
        self._exit_stack.push_async_callback(self._close_batches)

    async def start(self, file: BinaryIO, filename: str | None = None) -> None:
        """Refuse whatever is wrong with the request, and submit its first windows."""
        transcriber, options = self._transcriber, self._options
        try:
            plan = await asyncio.to_thread(transcriber.plan, options)
            self._recording = Recording(
                transcriber, file, filename, options, self.result
            )
            self._exit_stack.callback(self._recording.close)
            await self._recording.measure(plan)
            if transcriber.live:
                self._windows = await self._make_live_transcriber(transcriber.live)
            else:
                self._windows = self._make_window_transcriber(plan)
                self._linker = await self._make_linker(self._windows)
            self._places = asyncio.Semaphore(
                max(1, plan.parallel_windows // self._recording.channels)
            )
            self._batches = Prefetched(self._all_batches(await self._next_batch()))
            self._exit_stack.push_async_callback(self._batches.aclose)
        except Exception as error:
            is_refusal = isinstance(error, VLLMClientError | ValueError)
            self._outcome = "refused" if is_refusal else "error"
            raise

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

    def _make_window_transcriber(self, plan: WindowPlan) -> WindowTranscriber:
        params = self._options.sampling_params
        return WindowTranscriber(
            self._engine,
            self._transcriber.model_cls,
            partial(self._transcriber.make_prompt, options=self._options),
            params,
            plan.window_s,
            self.result,
            TokenBudget(params.max_tokens) if params.max_tokens else None,
            get_metrics().loop_retries.labels(self._model_name).inc,
        )

    async def _make_live_transcriber(
        self, live: LiveTranscriber
    ) -> LiveFileTranscriber:
        options = self._options
        context = (options.prompt, options.hotwords)
        windows = LiveFileTranscriber(
            live, self._engine, options.sampling_params, context, self.result
        )
        await windows.introduce(await self._decode_references())
        return windows

    async def _decode_references(self) -> dict[str, Window]:
        transcriber = self._transcriber
        return {
            name: await transcriber.run_decoder(
                partial(decode_reference, name, data, transcriber.limits)
            )
            for name, data in self._options.known_speakers.items()
        }

    async def _make_linker(self, windows: WindowTranscriber) -> SpeakerLinker | None:
        transcriber, options = self._transcriber, self._options
        if not (transcriber.windowed_cls and options.link_speakers):
            return None
        roll_call = RollCall(
            self._engine,
            transcriber.windowed_cls,
            transcriber.make_prompt,
            transcriber.limits.sample_rate,
            transcriber.longest_roll_call_s,
            get_metrics().linking_seconds.labels(self._model_name).inc,
        )
        references = await self._decode_references()
        # What the references take and lose is no part of the transcript.
        windows = replace(windows, result=TranscriptionResult(), budget=None)
        tasks = [
            asyncio.create_task(reference_clip(*item, windows, roll_call.max_clip_s))
            for item in references.items()
        ]
        for task in tasks:
            self._exit_stack.callback(task.cancel)
        clips = await asyncio.gather(*tasks)
        return SpeakerLinker(roll_call, dict(zip(references, clips)))

    async def _next_batch(self) -> _Batch:
        """Wait for a place, decode the next windows, and submit them."""
        metrics, recording = get_metrics(), self._recording
        exit_stack = AsyncExitStack()
        self._open_batches.add(exit_stack)
        exit_stack.callback(self._open_batches.discard, exit_stack)
        await exit_stack.enter_async_context(self._places)
        # Each batch queues anew, so other uploads get their turns in between.
        with metrics.waiting.labels(self._model_name).track_inprogress():
            await exit_stack.enter_async_context(
                self._transcriber.admission.hold(recording.next_seconds)
            )
        self._engine.check_running()
        windows = await recording.next_windows()
        is_whole = recording.finished and len(windows) == 1 and not self._window_count
        batch = _Batch([], exit_stack)
        for window in windows:
            # A hole in the recording, or a channel that is off, has no words.
            events = self._windows.transcribe(window, skip_silence=not is_whole)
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
        self, window: Window, events: AsyncIterator[TextDelta | Segment | PassEnd]
    ) -> _Events:
        """Give a window's segments their speakers, and their words times."""
        if self._linker:
            events = self._linker.link(events, window)
        async for event in events:
            if isinstance(event, Segment) and self._options.time_words:
                yield await self._transcriber.time_words(event, window)
            elif not isinstance(event, PassEnd):
                yield event
        metrics = get_metrics()
        metrics.windows.labels(self._model_name).inc()
        metrics.audio_seconds.labels(self._model_name).inc(window.duration)

    def _report(self) -> None:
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
