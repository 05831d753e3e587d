# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts a recording into windows, at its pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from vllm.model_executor.models.interfaces_segments import Segment

_FRAME_S = 0.01
_PAUSE_FRAMES = 40
# The least that a cut leaves for the last window.
_MIN_TAIL_S = 1.0
_BYTES_PER_SAMPLE = 4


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
    """The middle of the quietest 0.4 s shortly before sample `max_samples`.

    `find_split_point` tries only stretches on a grid, and so misses a pause that
    is not twice as long as they are.
    """
    stop = min(max_samples, len(audio) - int(_MIN_TAIL_S * sample_rate))
    stop = max(stop, max_samples // 2)
    # A tenth of the window, but more than a short sentence.
    reach = max(stop // 10, min(5 * sample_rate, stop // 2))
    hop = max(1, int(_FRAME_S * sample_rate))
    first = stop - reach // hop * hop
    energy = np.square(audio[first:stop], dtype=np.float64).reshape(-1, hop).sum(1)
    if len(energy) < _PAUSE_FRAMES:
        return stop
    sums = np.convolve(energy, np.ones(_PAUSE_FRAMES), "valid")
    latest_quietest = len(sums) - 1 - int(np.argmin(sums[::-1]))
    return first + (latest_quietest + _PAUSE_FRAMES // 2) * hop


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
    ) -> None:
        """A recording of up to `one_pass_s` stays whole. `first_sample` is where the
        blocks begin in it."""
        self.finished = False
        self._blocks = iter(blocks)
        self._rate = sample_rate
        self._channels = channels
        self._window = int(window_s * sample_rate)
        self._longest_uncut = max(self._window, round(one_pass_s * sample_rate))
        self._buffers = [bytearray() for _ in channels]
        self._starts = [first_sample] * len(channels)
        self._samples_read = first_sample

    def _read_until(self, sample: int) -> None:
        while self._samples_read < sample:
            if (block := next(self._blocks, None)) is None:
                return
            for buffer, samples in zip(self._buffers, block, strict=True):
                buffer += np.ascontiguousarray(samples).data
            self._samples_read += block.shape[1]

    def _cut(self, index: int, latest: int) -> np.ndarray:
        buffer = self._buffers[index]
        if self.finished:
            self._buffers[index] = bytearray()
            return np.frombuffer(buffer, np.float32)
        room = latest - self._starts[index]
        cut = find_pause(np.frombuffer(buffer, np.float32), self._rate, room)
        # The window keeps the buffer, and only the short rest is copied.
        self._buffers[index] = buffer[cut * _BYTES_PER_SAMPLE :]
        del buffer[cut * _BYTES_PER_SAMPLE :]
        return np.frombuffer(buffer, np.float32)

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
