# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One recording's way from a file to its transcript.

bytes → windows → segments → speakers → word times → result

One pass is the case of one window.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import Executor
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

from ..audio.channels import ChannelMerger
from ..audio.recording import Recording
from ..audio.windows import Window
from ..decoding.metrics import get_metrics
from ..decoding.prefetch import Prefetched
from ..decoding.source import (
    Decode,
    PassEnd,
    RecordingTask,
    WindowEvent,
    WindowEvents,
)
from ..speakers.linking import SpeakerLinker
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment, TextDelta
from .admission import AudioAdmission
from .resuming import EarlierRun

_Events = AsyncGenerator[TextDelta | Segment, None]


@dataclass
class _Batch:
    """A window of each channel, being decoded."""

    windows: list[tuple[Window, Prefetched[WindowEvent]]]
    exit_stack: AsyncExitStack
    """Stops the decoding, and frees the batch's place."""
    is_last: bool


class Transcription:
    """A recording that is being transcribed. `Transcriber.transcribe` makes one."""

    def __init__(
        self,
        task: RecordingTask,
        recording: Recording,
        decode: Decode,
        linker: SpeakerLinker | None,
        earlier: EarlierRun,
        executor: Executor | None,
    ) -> None:
        self.request_id = task.engine.request_id
        self.result = task.result
        self.result.has_logprobs = task.options.logprobs
        self.recording = recording
        self.window_count = 0
        self.outcome = "abort"
        """The finish reason, once the events have ended, or else why they did not."""
        self._task = task
        self._decode_window = decode
        self._linker = linker
        self._earlier = earlier
        self._executor = executor
        self._model_name = task.engine.model_name
        self._places = asyncio.Semaphore(
            max(1, task.plan.parallel_windows // recording.channels)
        )
        self._exit_stack = AsyncExitStack()
        self._open_batches: set[AsyncExitStack] = set()
        self._exit_stack.push_async_callback(self._close_batches)

    async def start(self, admissions: Sequence[AudioAdmission]) -> None:
        """Submit the first windows. Each batch of them waits in these lines."""
        self._admissions = admissions
        self._batches = Prefetched(self._all_batches(await self._next_batch()))
        self._exit_stack.push_async_callback(self._batches.aclose)

    async def finish(
        self, on_progress: Callable[[float], None] = lambda seconds: None
    ) -> TranscriptionResult:
        """Run to the end. `on_progress` is told where each segment ends."""
        async for event in self.events():
            if isinstance(event, Segment):
                on_progress(event.end)
        return self.result

    async def events(self) -> _Events:
        """The transcript's words and segments, in order. `result` has them too."""
        merger = ChannelMerger()
        try:
            async for batch in self._batches:
                async with batch.exit_stack:
                    channels = [
                        await batch.exit_stack.enter_async_context(
                            aclosing(self._finish_window(*pair, batch.is_last))
                        )
                        for pair in batch.windows
                    ]
                    events: AsyncIterator[TextDelta | Segment] = channels[0]
                    if len(channels) > 1:
                        events = merger.merge(
                            channels, [w.end for w, _ in batch.windows]
                        )
                    async for event in events:
                        for added in self.result.add(event):
                            yield added
            for segment in merger.release():
                for added in self.result.add(segment):
                    yield added
            for added in self.result.add_last_gaps():
                yield added
            self.outcome = self.result.finish_reason
        except Exception:
            self.outcome = "error"
            raise
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        await self._exit_stack.aclose()

    async def _decode(self, window: Window, is_whole: bool) -> WindowEvents:
        rest = self._earlier.rest_of(window)
        # A hole in the recording, or a channel that is off, has no words.
        if rest and ((is_whole and rest is window) or not rest.is_silent):
            async with aclosing(self._decode_window(rest)) as events:
                async for event in events:
                    yield event

    async def _next_batch(self) -> _Batch:
        """Wait for a place, decode the next windows, and submit them."""
        metrics, recording = get_metrics(), self.recording
        exit_stack = AsyncExitStack()
        self._open_batches.add(exit_stack)
        exit_stack.callback(self._open_batches.discard, exit_stack)
        await exit_stack.enter_async_context(self._places)
        # Each batch queues anew, so other uploads get their turns in between.
        with metrics.waiting.labels(self._model_name).track_inprogress():
            for admission in self._admissions:
                hold = admission.hold(recording.next_seconds)
                await exit_stack.enter_async_context(hold)
        self._task.engine.check_running()
        loop = asyncio.get_running_loop()
        windows = await loop.run_in_executor(self._executor, recording.next_windows)
        is_whole = recording.finished and len(windows) == 1 and not self.window_count
        batch = _Batch([], exit_stack, recording.finished)
        for window in windows:
            events = self._decode(window, is_whole)
            batch.windows.append((window, prefetched := Prefetched(events)))
            exit_stack.push_async_callback(prefetched.aclose)
            self.window_count += 1
        # The batch's reader must not keep its audio in memory.
        exit_stack.callback(batch.windows.clear)
        return batch

    async def _all_batches(self, first: _Batch) -> AsyncGenerator[_Batch, None]:
        yield first
        while not self.recording.finished:
            yield await self._next_batch()

    async def _close_batches(self) -> None:
        await asyncio.gather(*(stack.aclose() for stack in list(self._open_batches)))

    async def _finish_window(
        self, window: Window, events: AsyncIterator[WindowEvent], is_last: bool
    ) -> _Events:
        """Give a window's segments their speakers, and their words times."""
        time_words = self._task.options.time_words
        if self._linker:
            await self._linker.hear_again(self._earlier.segments_in(window), window)
            events = self._linker.link(events, window, is_last)
        async for event in events:
            if isinstance(event, Segment) and time_words and not event.words:
                language = self.result.language
                yield await self._task.time_words(event, window, language)
            elif not isinstance(event, PassEnd):
                yield event
        if rest := self._earlier.rest_of(window):
            metrics = get_metrics()
            metrics.windows.labels(self._model_name).inc()
            metrics.audio_seconds.labels(self._model_name).inc(rest.duration)
