# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts a recording into windows, at its pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from vllm.multimodal.audio import find_split_point

from ..transcript.segment import Segment

_HOP_S = 0.01
_PAUSES_S = (0.4, 0.2, 0.08)
# A longer pause is preferred unless it is over this many times as loud.
_AS_QUIET = 2.0
# The least that a cut leaves for the last window.
_MIN_TAIL_S = 1.0
# Reading stops only at the end of a block, and a file may be a little longer than said.
_SPARE_S = 5


@dataclass(frozen=True)
class Window:
    """A stretch of one channel. Times are on the recording's clock."""

    audio: np.ndarray
    sample_rate: int
    first_sample: int = 0
    channel: int | None = None

    @property
    def start(self) -> float:
        return self.first_sample / self.sample_rate

    @property
    def end(self) -> float:
        return (self.first_sample + len(self.audio)) / self.sample_rate

    @property
    def duration(self) -> float:
        return len(self.audio) / self.sample_rate

    @property
    def is_silent(self) -> bool:
        return not self.audio.any()

    def between(self, start: float, end: float) -> "Window":
        first, last = (
            max(round(time * self.sample_rate) - self.first_sample, 0)
            for time in (start, end)
        )
        first = min(first, len(self.audio))
        audio = self.audio[first:last]
        return replace(self, audio=audio, first_sample=self.first_sample + first)

    def place(self, segment: Segment) -> Segment:
        """Move a segment from this window's own clock to the recording's."""
        start, end = (
            min(round(self.start + time, 3), self.end) if self.first_sample else time
            for time in (segment.start, segment.end)
        )
        return replace(segment, start=start, end=end, channel=self.channel)


def rms(audio: np.ndarray) -> float:
    return float(np.linalg.norm(audio)) / max(1, len(audio)) ** 0.5


def find_pause(audio: np.ndarray, sample_rate: int, max_samples: int) -> int:
    """The middle of the longest pause shortly before sample `max_samples`."""
    stop = min(max_samples, len(audio) - int(_MIN_TAIL_S * sample_rate))
    stop = max(stop, max_samples // 2)
    # A tenth of the window, but more than a short sentence.
    reach = max(stop // 10, min(5 * sample_rate, stop // 2))
    # Backwards, so that the latest of equal pauses is found.
    searched = audio[stop - reach : stop][::-1]
    hop = max(1, int(_HOP_S * sample_rate))
    sizes = [max(2, int(seconds * sample_rate)) for seconds in _PAUSES_S]
    if len(searched) <= sizes[0]:
        return stop
    middles = [find_split_point(searched, 0, reach, n, hop) + n // 2 for n in sizes]
    # Where no pause is that long, the quietest stretch has a word in its middle.
    half = sizes[-1] // 2
    levels = np.array([rms(searched[at - half : at + half]) for at in middles])
    return stop - middles[np.argmax(levels <= _AS_QUIET * levels[-1])]


def split_window(window: Window, max_seconds: float) -> Iterator[Window]:
    max_samples = int(max_seconds * window.sample_rate)
    while len(window.audio) > max_samples:
        cut = find_pause(window.audio, window.sample_rate, max_samples)
        time = window.start + cut / window.sample_rate
        yield window.between(window.start, time)
        window = window.between(time, window.end)
    yield window


class WindowCutter:
    """Reads `[channels, samples]` blocks no further than the next windows need."""

    def __init__(
        self,
        blocks: Iterable[np.ndarray],
        sample_rate: int,
        channels: list[int | None],
        window_s: float,
        one_pass_s: float,
        first_sample: int = 0,
        expected_s: float = 0,
    ) -> None:
        """A recording of up to `one_pass_s` stays whole. `first_sample` is where the
        blocks begin in it, and `expected_s` is about how long they last."""
        self.finished = False
        self._blocks = iter(blocks)
        self._rate = sample_rate
        self._channels = channels
        self._window = int(window_s * sample_rate)
        self._longest_uncut = max(self._window, round(one_pass_s * sample_rate))
        # A channel's buffer has what was read from its start on, and then free room.
        self._buffers = [np.empty(0, np.float32) for _ in channels]
        self._starts = [first_sample] * len(channels)
        self._samples_read = first_sample
        self._expected_end = first_sample + round(expected_s * sample_rate)

    def _read_until(self, sample: int) -> None:
        # NumPy asks for huge pages for a large array, but not for one that grows. With
        # small ones, filling the memory takes twice as long.
        wanted = max(0, min(sample, self._expected_end) - self._samples_read)
        for index, rest in enumerate(self._buffers):
            room = len(rest) + wanted + _SPARE_S * self._rate
            self._buffers[index] = np.empty(room, np.float32)
            self._buffers[index][: len(rest)] = rest
        while self._samples_read < sample:
            if (block := next(self._blocks, None)) is None:
                return
            rows = zip(self._buffers, self._starts, block, strict=True)
            for buffer, start, samples in rows:
                first = self._samples_read - start
                if (stop := first + len(samples)) > len(buffer):
                    buffer.resize(stop, refcheck=False)
                buffer[first:stop] = samples
            self._samples_read += block.shape[1]

    def _cut(self, index: int, latest: int) -> np.ndarray:
        buffer, start = self._buffers[index], self._starts[index]
        cut = size = self._samples_read - start
        if not self.finished:
            cut = find_pause(buffer[:size], self._rate, latest - start)
        # The window keeps the buffer, and only the short rest is copied.
        self._buffers[index] = buffer[cut:size].copy()
        buffer.resize(cut, refcheck=False)
        return buffer

    def next_windows(self) -> list[Window]:
        """A window of each channel, each cut at a pause of its own."""
        first = min(self._starts)
        self._read_until(first + self._longest_uncut + int(_MIN_TAIL_S * self._rate))
        self.finished = self._samples_read <= first + self._longest_uncut
        self._longest_uncut = self._window
        windows = []
        for index, channel in enumerate(self._channels):
            audio = self._cut(index, first + self._window)
            windows.append(Window(audio, self._rate, self._starts[index], channel))
            self._starts[index] += len(audio)
        return windows
