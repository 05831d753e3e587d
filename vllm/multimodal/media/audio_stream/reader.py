# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a recording in blocks, at the times at which a player plays it."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger

from .blocks import Decoded, decode_tracks, measure_tracks
from .channels import is_silent
from .decoder import AudioSource, Reading
from .file import AudioReadCancelledError
from .track import Track
from .warnings import AudioWarning, WarningList
from .workers import AudioWorkers

_T = TypeVar("_T")

logger = init_logger(__name__)

MAX_CHANNELS = 8

# Packets also hold a codec's delay and padding, which decoding drops.
_PADDING_S = 1.0


@dataclass
class AudioReader:
    """One track of a file. Nothing is read before `measure` or `blocks`."""

    source: AudioSource
    sample_rate: float | None
    """None keeps the file's first rate, which `blocks` then stores here."""
    check_duration: Callable[[float], None]
    """Raises if that many seconds are too long."""
    filename: str | None = None
    track: int | None = None
    multichannel: bool = False
    cancelled: threading.Event | None = None
    workers: AudioWorkers | None = None
    """Without them, the calling thread decodes."""

    def __post_init__(self) -> None:
        self.channels = 1
        """The rows of each block, known after `measure`."""
        self._is_measured = False
        self._warnings = WarningList()

    @property
    def warnings(self) -> list[AudioWarning]:
        """Complete once `blocks` is exhausted."""
        return self._warnings.items

    def final_warnings(self, seconds: float) -> list[AudioWarning]:
        """Those that will not change, once `blocks` has given that many seconds."""
        return self._warnings.final(seconds)

    def _read(
        self, read: Callable[[Iterator[Track | None]], Iterator[_T]]
    ) -> closing[Generator[_T, None, None]]:
        reading = Reading(read, self.track, self.filename)
        if self.workers:
            return closing(self.workers.run(reading, self.source, self.cancelled))
        return closing(reading.run(self.source, self.cancelled))

    def measure(self) -> float:
        """About how many seconds `blocks` will give, from the packets alone."""
        clock, channels = 0.0, 1
        measure = partial(measure_tracks, watch_channels=self.multichannel)
        with self._read(measure) as measured:
            for clock, channels in measured:  # noqa: B007
                self.check_duration(clock - _PADDING_S)
        if self.multichannel:
            if channels > MAX_CHANNELS:
                raise VLLMValidationError(
                    f"The audio has {channels} channels, and the limit is "
                    f"{MAX_CHANNELS} when each is transcribed alone.",
                    parameter="multichannel",
                )
            self.channels = channels
        self._is_measured = True
        return clock

    def blocks(self) -> Generator[np.ndarray, None, None]:
        """Contiguous float32 `[channels, samples]`, a few seconds each at most."""
        if self.multichannel and not self._is_measured:
            self.measure()
        self._warnings = WarningList()
        silent_rows, is_empty = list(range(self.channels)), True
        decode = partial(
            decode_tracks, sample_rate=self.sample_rate, rows=self.channels
        )
        with self._read(decode) as items:
            for item in items:
                if self.cancelled and self.cancelled.is_set():
                    raise AudioReadCancelledError
                if isinstance(item, Decoded):
                    self.sample_rate = item.sample_rate
                    self.check_duration(item.seconds)
                elif isinstance(item, AudioWarning):
                    self._warnings.add(item)
                elif item.size:
                    silent_rows = [row for row in silent_rows if is_silent(item[row])]
                    is_empty = False
                    yield item
        if is_empty:  # Less than one sample at the new rate.
            yield np.zeros((self.channels, 1), np.float32)

        for row in silent_rows:
            name = f"Channel {row}" if self.channels > 1 else "The audio track"
            self._warnings.add(AudioWarning("silent_audio", f"{name} is silent."))
        codes = {warning.code for warning in self.warnings}
        if codes & {"damaged_audio", "truncated_audio"}:
            logger.warning("The audio file is damaged or cut off. The rest was read.")
