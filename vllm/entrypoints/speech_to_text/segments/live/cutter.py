# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts audio into overlapping windows as it arrives."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class LiveWindow:
    audio: np.ndarray
    """It goes on past `end`, as the model looks ahead, with zeros if need be."""
    start: float
    end: float


class LiveWindowCutter:
    """The windows don't depend on how the audio is cut into packets."""

    def __init__(
        self, sample_rate: int, window: int, hop: int, first_sample: int = 0
    ) -> None:
        self._rate = sample_rate
        self._hop = hop
        self._buffer = np.empty(window, np.float32)
        self._filled = 0
        self._first_sample = first_sample

    @property
    def seconds(self) -> float:
        """The time of the last sample so far."""
        return (self._first_sample + self._filled) / self._rate

    @property
    def pending_seconds(self) -> float:
        """How much audio no window's text covers yet."""
        return self._filled / self._rate

    def push(self, samples: np.ndarray) -> list[LiveWindow]:
        """Add mono audio. Returns the windows that are now whole."""
        windows = []
        while len(samples):
            count = min(len(samples), len(self._buffer) - self._filled)
            self._buffer[self._filled :][:count] = samples[:count]
            self._filled += count
            samples = samples[count:]
            if self._filled == len(self._buffer):
                windows.append(self._cut())
        return windows

    def flush(self) -> list[LiveWindow]:
        """The windows of the pending audio. Later audio starts a new one."""
        windows = []
        while self._filled:
            windows.append(self._cut())
        return windows

    def clear(self) -> None:
        """Drop the pending audio. It still counts on the clock."""
        self._first_sample += self._filled
        self._filled = 0

    def _cut(self) -> LiveWindow:
        audio = self._buffer.copy()
        audio[self._filled :] = 0
        start, count = self._first_sample, min(self._hop, self._filled)
        self._first_sample += count
        self._filled -= count
        self._buffer[: self._filled] = audio[count:][: self._filled]
        return LiveWindow(audio, start / self._rate, self._first_sample / self._rate)
