# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a recording in blocks, at the times at which a player plays it."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.utils.import_utils import PlaceholderModule

from .channels import SILENT_PEAK, frame_kind, mix_to_rows, to_samples
from .clock import Piece, place
from .decoder import AudioSource, open_tracks
from .file import AudioReadCancelledError
from .track import Track, UnreadableAudioError
from .warnings import AudioWarning, WarningList

try:
    import soxr
except ImportError:
    soxr = PlaceholderModule("soxr")

if TYPE_CHECKING:
    import av

logger = init_logger(__name__)

MAX_CHANNELS = 8

_BLOCK_SAMPLES = 2**16
# Packets also hold a codec's delay and padding, which decoding drops.
_PADDING_S = 1.0
_DAMAGED = "The audio file is damaged here, and that part was not transcribed."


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

    def _open(self) -> closing[Generator[Track | None, None, None]]:
        return closing(
            open_tracks(
                self.source,
                number=self.track,
                filename=self.filename,
                cancelled=self.cancelled,
            )
        )

    def measure(self) -> float:
        """About how many seconds `blocks` will give, from the packets alone."""
        clock, channels = 0.0, 1
        with self._open() as tracks:
            for track in filter(None, tracks):
                packets = track.packets(watch_channels=self.multichannel)
                for piece in place(packets, clock, track.origin):
                    clock = piece.end
                    self.check_duration(clock - _PADDING_S)
                    if piece.frame is not None:
                        channels = max(channels, piece.frame.layout.nb_channels)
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
        written, peaks = 0, np.zeros(self.channels, np.float32)
        with self._open() as tracks:
            for start, rate, frames in _runs(self._pieces(tracks)):
                to_rate = self.sample_rate or rate
                hole = round(start * to_rate) - written
                for block in self._convert(hole, frames, rate, to_rate):
                    if self.cancelled and self.cancelled.is_set():
                        raise AudioReadCancelledError
                    if block.size:
                        written += block.shape[1]
                        peaks = np.maximum(peaks, np.abs(block).max(axis=1))
                        yield block
        if not written:  # Less than one sample at the new rate.
            yield np.zeros((self.channels, 1), np.float32)

        for row in np.flatnonzero(peaks <= SILENT_PEAK):
            name = f"Channel {row}" if self.channels > 1 else "The audio track"
            self._warnings.add("silent_audio", f"{name} is silent.")
        codes = {warning.code for warning in self.warnings}
        if codes & {"damaged_audio", "truncated_audio"}:
            logger.warning("The audio file is damaged or cut off. The rest was read.")

    def _convert(
        self, hole: int, frames: Iterator["av.AudioFrame"], rate: int, to_rate: float
    ) -> Iterator[np.ndarray]:
        rows = self.channels
        for left in range(hole, 0, -_BLOCK_SAMPLES):
            yield np.zeros((rows, min(left, _BLOCK_SAMPLES)), np.float32)

        resampler = (
            soxr.ResampleStream(rate, to_rate, rows) if rate != to_rate else None
        )
        step = max(1, round(_BLOCK_SAMPLES * min(1, rate / to_rate)))
        for batch in _batches(frames, step):
            samples = mix_to_rows(to_samples(batch), rows)
            # One frame may be long, and a low rate multiplies it.
            for start in range(0, samples.shape[1], 2 * step):
                block = samples[:, start : start + 2 * step]
                if resampler:
                    block = resampler.resample_chunk(np.ascontiguousarray(block.T)).T
                yield np.ascontiguousarray(block)
        if resampler:
            rest = resampler.resample_chunk(np.zeros((0, rows), np.float32), last=True)
            yield np.ascontiguousarray(rest.T)

    def _pieces(self, tracks: Iterator[Track | None]) -> Iterator[Piece]:
        """Decoded frames on the player's clock. Notes what was left out."""
        clock, error = 0.0, None
        for track in tracks:
            if track is None:
                self._warnings.add("damaged_audio", _DAMAGED, clock, clock)
                continue
            for piece in place(track.frames(), clock, track.origin):
                assert piece.frame is not None
                self.sample_rate = self.sample_rate or piece.frame.rate
                # Before the hole and the resampling, which are what costs memory.
                self.check_duration(piece.end)
                if piece.after_damage or (piece.after_skip and piece.hole):
                    self._warnings.add("damaged_audio", _DAMAGED, clock, piece.start)
                clock = piece.end
                yield piece
            self._note_ending(track, clock)
            error = error or track.error
        if not clock:
            cause = f" that can be decoded ({error})" if error else ""
            raise UnreadableAudioError(f"The audio has no samples{cause}.")

    def _note_ending(self, track: Track, clock: float) -> None:
        add = self._warnings.add
        if track.has_damaged_end:
            add("damaged_audio", _DAMAGED, clock, clock + track.lost_at_end_s)
        elif unread := track.unread_bytes():
            add(
                "trailing_data",
                f"The file has {unread:,} more bytes after the end of its audio, "
                "which were not transcribed. Its header may be wrong, or another "
                "file may be joined to it.",
                clock,
            )
        elif track.is_cut_off():
            add("truncated_audio", "The audio file is cut off here.", clock)
        if numbers := sorted(track.other_tracks_with_sound):
            add(
                "other_audio_tracks",
                "Other audio tracks have sound, and were not transcribed: "
                f"{', '.join(map(str, numbers))}. Choose one with audio_track.",
            )


def _runs(
    pieces: Iterator[Piece],
) -> Iterator[tuple[float, int, Iterator["av.AudioFrame"]]]:
    """The start, rate and frames of each stretch with no hole or change of kind."""
    start, kind = 0.0, None

    def run_of(piece: Piece) -> tuple[float, tuple[int, str, int]]:
        nonlocal start, kind
        assert piece.frame is not None
        previous, kind = kind, frame_kind(piece.frame)
        if piece.hole or kind != previous:
            start = piece.start
        return start, kind

    for (run_start, (rate, *_)), run in groupby(pieces, run_of):
        yield run_start, rate, (p.frame for p in run if p.frame is not None)


def _batches(
    frames: Iterator["av.AudioFrame"], size: int
) -> Iterator[list["av.AudioFrame"]]:
    batch, samples = [], 0
    for frame in frames:
        batch.append(frame)
        if (samples := samples + frame.samples) >= size:
            yield batch
            batch, samples = [], 0
    if batch:
        yield batch
