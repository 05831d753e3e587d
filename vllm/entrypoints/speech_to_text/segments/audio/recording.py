# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes a file, a window of each channel at a time."""

import io
import math
import sys
import threading
from collections.abc import Generator
from contextlib import closing
from typing import BinaryIO

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio import soundfile
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.multimodal.media.audio_stream import AudioWarning, AudioWorkers

from ..options import RecordingOptions
from ..transcript.result import TranscriptionResult
from .crosstalk import without_crosstalk
from .windows import Window, WindowCutter

# What a file's packets say of its length may be off by a codec's padding.
_PADDING_S = 1.0
_BLOCK_SAMPLES = 2**20


class SamplesFile(io.BytesIO):
    """Samples as a file, so that they get a file's checks and a file's transcript.

    No limit on a file's size applies, because they are in memory already.
    """

    def __init__(self, samples: np.ndarray, rate: float, limits: AudioLimits) -> None:
        if samples.ndim not in (1, 2) or not rate >= 1:
            raise ValueError(
                "An array needs one or two dimensions, and a positive rate."
            )
        # The longer dimension is time.
        samples = max(samples, samples.T, key=len)
        limits.check_duration(len(samples) / rate)
        middle, half = 0.0, 1.0
        if samples.dtype.kind in "iu":
            bounds = np.iinfo(samples.dtype)
            half = (bounds.max - bounds.min + 1) / 2
            middle = bounds.min + half
        channels = math.prod(samples.shape[1:])
        # A plain WAV file ends at 4 GiB.
        with soundfile.SoundFile(
            self, "w", round(rate), channels, "FLOAT", format="RF64"
        ) as file:
            for block in np.array_split(samples, 1 + len(samples) // _BLOCK_SAMPLES):
                file.write((block.astype(np.float32) - middle) / half)


class Recording:
    """Its methods block, so a server calls them from a thread, one at a time."""

    def __init__(
        self,
        file: BinaryIO,
        filename: str | None,
        limits: AudioLimits,
        options: RecordingOptions,
        result: TranscriptionResult,
        workers: AudioWorkers | None = None,
    ) -> None:
        """`result` gets the duration, and the warnings about the file."""
        if not isinstance(file, SamplesFile):
            limits.check_file_size(file.seek(0, io.SEEK_END))
        self._rate = limits.sample_rate
        self._multichannel = options.multichannel
        self._start, self._end = options.start or 0, options.end or math.inf
        self._result = result
        self._told: set[AudioWarning] = set()
        self._cancelled = threading.Event()
        self._decoding = threading.Lock()
        self._reader = limits.open(
            file,
            filename=filename,
            track=options.audio_track,
            multichannel=options.multichannel,
            cancelled=self._cancelled,
            workers=workers,
        )
        self._first_sample = round(min(self._start * self._rate, sys.maxsize))
        self._blocks = self._read_blocks()
        self._has_windows = self._stopped_early = False

    def measure(self) -> None:
        """Refuse what is too long or unreadable, and find the length and channels."""
        self.seconds = self._reader.measure()
        self.channels = self._reader.channels

    @property
    def wanted_seconds(self) -> float:
        """About how much lies between the request's start and its end."""
        return max(0, min(self._end, self.seconds) - self._start)

    def cut(self, one_pass_s: float, window_s: float) -> None:
        """Keep a recording of up to `one_pass_s` whole, and cut a longer one."""
        seconds, count, rate = self.wanted_seconds, self.channels, self._rate
        is_long = seconds > one_pass_s + _PADDING_S
        self._window_s = window_s
        self._next_s = window_s if is_long else seconds
        self._cutter = WindowCutter(
            without_crosstalk(self._blocks, rate) if count > 1 else self._blocks,
            rate,
            list(range(count)) if self._multichannel else [None],
            window_s,
            0 if is_long else one_pass_s,
            self._first_sample,
            seconds,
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
        rate, first, read = self._rate, self._first_sample, 0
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
                    (bad,) = np.nonzero(~np.isfinite(block).all(axis=0))
                    first, stop = (
                        round(start + int(sample) / self._rate, 3)
                        for sample in (bad[0], bad[-1] + 1)
                    )
                    result.warn(AudioWarning("not_finite", message, first, stop))
                    block = np.nan_to_num(block, posinf=0, neginf=0)
                self._pass_on(self._reader.final_warnings(result.duration))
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
        self._pass_on(self._reader.warnings)

    def _pass_on(self, warnings: list[AudioWarning]) -> None:
        """This is done while reading, so that a stream has each gap in its place."""
        for warning in warnings:
            start, end = warning.start or 0, warning.end or math.inf
            if start < self._end and end > self._start and warning not in self._told:
                self._told.add(warning)
                self._result.warn(warning)

    def next_windows(self) -> list[Window]:
        with self._decoding:
            try:
                windows = self._cutter.next_windows()
            finally:
                if self._cancelled.is_set():
                    self._blocks.close()
        self._has_windows = True
        return windows

    def close(self) -> None:
        """Stop decoding. A thread that is at it closes the file's decoder itself."""
        self._cancelled.set()
        if self._decoding.acquire(blocking=False):
            self._blocks.close()
            self._decoding.release()
