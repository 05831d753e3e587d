# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes an upload off the event loop, a window of each channel at a time."""

import io
import math
import sys
import threading
from collections.abc import Generator
from contextlib import closing
from typing import BinaryIO

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

from ._source import TranscriptionOptions, WindowPlan
from .transcriber import Transcriber
from .transcript._crosstalk import without_crosstalk
from .transcript.result import TranscriptionResult
from .transcript.windows import Window, WindowCutter

# What a file's packets say of its length may be off by a codec's padding.
_PADDING_S = 1.0


class Recording:
    def __init__(
        self,
        transcriber: Transcriber,
        file: BinaryIO,
        filename: str | None,
        options: TranscriptionOptions,
        result: TranscriptionResult,
    ) -> None:
        """`result` gets the duration, and the warnings about the file."""
        transcriber.limits.check_file_size(file.seek(0, io.SEEK_END))
        self._transcriber = transcriber
        self.admissions = transcriber._admissions(options)
        self._multichannel = options.multichannel
        self._start, self._end = options.start, options.end or math.inf
        self._result = result
        self._cancelled = threading.Event()
        self._decoding = threading.Lock()
        self._reader = transcriber.limits.open(
            file,
            filename=filename,
            track=options.audio_track,
            multichannel=options.multichannel,
            cancelled=self._cancelled,
        )
        self._first_sample = round(
            min(options.start * transcriber.limits.sample_rate, sys.maxsize)
        )
        self._blocks = self._read_blocks()
        self._has_windows = self._stopped_early = False

    async def measure(self, plan: WindowPlan) -> None:
        """Refuse what is too long or unreadable, and choose one pass or windows."""
        self.seconds = await self._transcriber.run_decoder(self._reader.measure)
        seconds = max(0, min(self._end, self.seconds) - self._start)
        self.channels = count = self._reader.channels
        plan = self._transcriber._within_memory(plan, count, self.admissions[0])
        is_long = seconds > plan.one_pass_s + _PADDING_S
        self._window_s = plan.window_s
        self._next_s = plan.window_s if is_long else seconds
        rate = self._transcriber.limits.sample_rate
        self._cutter = WindowCutter(
            without_crosstalk(self._blocks, rate) if count > 1 else self._blocks,
            rate,
            list(range(count)) if self._multichannel else [None],
            plan.window_s,
            0 if is_long else plan.one_pass_s,
            self._first_sample,
        )

    @property
    def finished(self) -> bool:
        return self._cutter.finished

    @property
    def next_seconds(self) -> float:
        """About how much audio `next_windows` will give."""
        return self.channels * (self._window_s if self._has_windows else self._next_s)

    def _read_stretch(self) -> Generator[tuple[float, np.ndarray], None, None]:
        """The blocks from the request's start to its end, each with its time."""
        rate, first, read = self._transcriber.limits.sample_rate, self._first_sample, 0
        stop = max(first + 1, round(min(self._end * rate, sys.maxsize)))
        with closing(self._reader.blocks()) as blocks:
            for block in blocks:
                position, read = read, read + block.shape[1]
                self._result.duration = read / rate
                if read > first:
                    part = block[:, max(0, first - position) : stop - position]
                    yield max(first, position) / rate, part
                if read > stop:
                    self._stopped_early = True
                    return
        if read <= first:
            self._refuse_start(read / rate)

    def check_start(self) -> None:
        """Refuse a start past the end, without decoding up to there."""
        if self._start >= self.seconds:
            self._refuse_start(self.seconds)

    def _refuse_start(self, seconds: float) -> None:
        raise VLLMValidationError(
            f"start is {self._start:g} s, and the audio has {seconds:.2f} s.",
            parameter="start",
        )

    def _read_blocks(self) -> Generator[np.ndarray, None, None]:
        """The file's blocks. Once some are transcribed, a fault is only a warning."""
        result = self._result
        try:
            for start, block in self._read_stretch():
                if not np.isfinite(block).all():
                    message = "The audio has samples that are not finite."
                    if not self._has_windows:
                        raise VLLMValidationError(message, parameter="file")
                    block = np.nan_to_num(block, posinf=0, neginf=0)
                    result.warn(
                        AudioWarning("not_finite", message, start, result.duration)
                    )
                yield block
        except (ValueError, VLLMValidationError) as error:
            if not self._has_windows:
                raise
            warning = AudioWarning("not_read", str(error), result.duration)
            result.warn(warning, "length")
        if self._start or self._end < math.inf:
            result.transcribed_seconds = min(self._end, result.duration) - self._start
        if self._stopped_early:
            # The rest was not decoded, so its length is what its packets say.
            result.duration = max(result.duration, round(self.seconds, 3))
        for warning in self._reader.warnings:
            if (warning.start or 0) < self._end and (
                warning.end or math.inf
            ) > self._start:
                result.warn(warning)

    async def next_windows(self) -> list[Window]:
        def decode() -> list[Window]:
            with self._decoding:
                try:
                    return self._cutter.next_windows()
                finally:
                    if self._cancelled.is_set():
                        self._blocks.close()

        windows = await self._transcriber.run_decoder(decode)
        self._has_windows = True
        return windows

    def close(self) -> None:
        """Stop decoding. A thread that is at it closes the file's decoder itself."""
        self._cancelled.set()
        if self._decoding.acquire(blocking=False):
            self._blocks.close()
            self._decoding.release()
