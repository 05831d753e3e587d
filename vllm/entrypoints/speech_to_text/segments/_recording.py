# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes an upload off the event loop, a window of each channel at a time."""

import io
import threading
from collections.abc import Generator
from typing import BinaryIO

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

from ._source import TranscriptionOptions, WindowPlan
from .transcriber import Transcriber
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
        self._multichannel = options.multichannel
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
        self._blocks = self._read_blocks()
        self._has_windows = False

    async def measure(self, plan: WindowPlan) -> None:
        """Refuse what is too long or unreadable, and choose one pass or windows."""
        seconds = await self._transcriber.run_decoder(self._reader.measure)
        self.channels = count = self._reader.channels
        plan = self._transcriber._within_memory(plan, count)
        is_long = seconds > plan.one_pass_s + _PADDING_S
        self._window_s = plan.window_s
        self._next_s = plan.window_s if is_long else seconds
        self._cutter = WindowCutter(
            self._blocks,
            self._transcriber.limits.sample_rate,
            list(range(count)) if self._multichannel else [None],
            plan.window_s,
            0 if is_long else plan.one_pass_s,
        )

    @property
    def finished(self) -> bool:
        return self._cutter.finished

    @property
    def next_seconds(self) -> float:
        """About how much audio `next_windows` will give."""
        return self.channels * (self._window_s if self._has_windows else self._next_s)

    def _read_blocks(self) -> Generator[np.ndarray, None, None]:
        """The file's blocks. Once some are transcribed, a fault is only a warning."""
        result, samples = self._result, 0
        try:
            for block in self._reader.blocks():
                start = result.duration
                samples += block.shape[1]
                result.duration = samples / self._transcriber.limits.sample_rate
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
        for warning in self._reader.warnings:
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
