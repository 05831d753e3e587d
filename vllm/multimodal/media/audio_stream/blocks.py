# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a file's tracks into blocks of samples, on a player's clock.

All that is found on the way is yielded too, as plain data, so the reader and these
functions may be in different processes.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vllm.utils.audio_warning import AudioWarning
from vllm.utils.import_utils import PlaceholderModule

from .channels import frame_kind, mix_to_rows, to_channels
from .clock import place
from .track import Track, UnreadableAudioError

try:
    import soxr
except ImportError:
    soxr = PlaceholderModule("soxr")

if TYPE_CHECKING:
    import av

_BLOCK_SAMPLES = 2**16
_DAMAGED = "The audio file is damaged here, and that part was not transcribed."


class Measured(NamedTuple):
    """What the packets so far have."""

    seconds: float
    channels: int


class Decoded(NamedTuple):
    """How far the blocks that follow will reach, and at what rate."""

    seconds: float
    sample_rate: float


def measure_tracks(
    tracks: Iterator[Track | None], watch_channels: bool
) -> Iterator[Measured]:
    clock, channels = 0.0, 1
    for track in filter(None, tracks):
        for piece in place(track.packets(watch_channels), clock, track.origin):
            if piece.frame is not None:
                channels = max(channels, piece.frame.layout.nb_channels)
            yield Measured(clock := piece.end, channels)


def decode_tracks(
    tracks: Iterator[Track | None], sample_rate: float | None, rows: int
) -> Iterator[np.ndarray | Decoded | AudioWarning]:
    """With no `sample_rate`, the file's first rate is kept."""
    clock, error, converter = 0.0, None, None
    for track in tracks:
        if track is None:
            yield AudioWarning("damaged_audio", _DAMAGED, clock, clock)
            continue
        for piece in place(track.frames(), clock, track.origin):
            assert piece.frame is not None
            converter = converter or _Converter(sample_rate or piece.frame.rate, rows)
            # Before the hole and the resampling, which are what costs memory.
            yield Decoded(piece.end, converter.rate)
            if piece.after_damage or (piece.after_skip and piece.hole):
                yield AudioWarning("damaged_audio", _DAMAGED, clock, piece.start)
            if piece.hole or frame_kind(piece.frame) != converter.kind:
                yield from converter.restart(piece.start, piece.frame)
            yield from converter.add(piece.frame)
            clock = piece.end
        yield from _describe_ending(track, clock)
        error = error or track.error
    if converter is None:
        cause = f" that can be decoded ({error})" if error else ""
        raise UnreadableAudioError(f"The audio has no samples{cause}.")
    yield from converter.finish()


def _describe_ending(track: Track, clock: float) -> Iterator[AudioWarning]:
    if track.has_damaged_end:
        end = clock + track.lost_at_end_s
        yield AudioWarning("damaged_audio", _DAMAGED, clock, end)
    elif unread := track.unread_bytes():
        yield AudioWarning(
            "trailing_data",
            f"The file has {unread:,} more bytes after the end of its audio, "
            "which were not transcribed. Its header may be wrong, or another "
            "file may be joined to it.",
            clock,
        )
    elif track.is_cut_off():
        yield AudioWarning("truncated_audio", "The audio file is cut off here.", clock)
    if numbers := sorted(track.other_tracks_with_sound):
        yield AudioWarning(
            "other_audio_tracks",
            "Other audio tracks have sound, and were not transcribed: "
            f"{', '.join(map(str, numbers))}. Choose one with audio_track.",
        )


class _Converter:
    """Mixes and resamples stretches of frames that have no hole or change of kind."""

    def __init__(self, rate: float, rows: int) -> None:
        self.rate = rate
        self.kind: tuple[int, str, int] | None = None
        self._rows = rows
        self._resampler: soxr.ResampleStream | None = None
        self._frames: list[av.AudioFrame] = []
        self._held = self._written = 0

    def restart(self, start: float, frame: "av.AudioFrame") -> Iterator[np.ndarray]:
        """End the stretch, and give silence until the next, which has such frames."""
        yield from self.finish()
        hole = round(start * self.rate) - self._written
        for left in range(hole, 0, -_BLOCK_SAMPLES):
            size = min(left, _BLOCK_SAMPLES)
            yield self._count(np.zeros((self._rows, size), np.float32))
        self.kind = frame_kind(frame)
        self._step = max(1, round(_BLOCK_SAMPLES * min(1, frame.rate / self.rate)))
        if frame.rate != self.rate:
            self._resampler = soxr.ResampleStream(frame.rate, self.rate, self._rows)

    def add(self, frame: "av.AudioFrame") -> Iterator[np.ndarray]:
        self._frames.append(frame)
        self._held += frame.samples
        if self._held >= self._step:
            yield from self._convert()

    def finish(self) -> Iterator[np.ndarray]:
        if self._frames:
            yield from self._convert()
        if resampler := self._resampler:
            nothing = np.zeros((0, self._rows), np.float32)
            yield self._count(resampler.resample_chunk(nothing, last=True).T)
        self._resampler = None

    def _convert(self) -> Iterator[np.ndarray]:
        samples = mix_to_rows(to_channels(self._frames), self._rows)
        self._frames, self._held = [], 0
        # One frame may be long, and a low rate multiplies it.
        for start in range(0, samples.shape[1], 2 * self._step):
            block = samples[:, start : start + 2 * self._step]
            if self._resampler:
                block = self._resampler.resample_chunk(np.ascontiguousarray(block.T)).T
            yield self._count(block)

    def _count(self, block: np.ndarray) -> np.ndarray:
        self._written += block.shape[1]
        return np.ascontiguousarray(block)
