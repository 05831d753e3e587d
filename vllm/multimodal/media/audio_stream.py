# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes audio packet by packet, straight to mono at the wanted rate.

It trusts neither headers nor timestamps, so it reads recordings that were
joined, cut off, or changed rate or channels on the way. Memory is that of the
output.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.utils.import_utils import PlaceholderModule

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]

try:
    import soxr
except ImportError:
    soxr = PlaceholderModule("soxr")

logger = init_logger(__name__)

AudioSource = BinaryIO | Path | str

_BLOCK_SAMPLES = 2**16
# Packets also hold a codec's delay and padding, which decoding drops.
_PADDING_S = 1.0


class AudioTooLongError(ValueError):
    pass


@contextmanager
def _audio_stream(source: AudioSource) -> Iterator["av.AudioStream"]:
    with (
        open(source, "rb") if isinstance(source, Path | str) else nullcontext(source)
    ) as file:
        file.seek(0)
        if not file.read(1):
            raise ValueError("The audio file is empty.")
        file.seek(0)
        try:
            # With no protocol allowed, a playlist cannot pull in other files.
            container = av.open(
                file,
                "r",
                metadata_errors="ignore",
                container_options={"protocol_whitelist": "none"},
            )
        except (av.FFmpegError, OSError) as error:
            raise ValueError(
                "The file is not an audio or video file that FFmpeg can read."
            ) from error
        with container:
            stream = container.streams.best("audio")
            if not isinstance(stream, av.AudioStream) or not stream.codec_context:
                raise ValueError("The file has no audio track that can be decoded.")
            yield stream


def _packets(stream: "av.AudioStream", errors: list[str]) -> Iterator["av.Packet"]:
    try:
        yield from stream.container.demux(stream)  # type: ignore[attr-defined]
    except av.FFmpegError as error:
        errors.append(str(error.strerror))


def _frames(stream: "av.AudioStream", errors: list[str]) -> Iterator["av.AudioFrame"]:
    for packet in _packets(stream, errors):
        try:
            yield from stream.decode(packet)
        except av.FFmpegError as error:
            errors.append(str(error.strerror))


def _mono_blocks(frames: Iterator["av.AudioFrame"]) -> Iterator[np.ndarray]:
    """The mean of the channels, for frames of one format, layout and rate."""
    to_float = av.AudioResampler(format="flt", frame_size=_BLOCK_SAMPLES)
    for frame in chain(frames, [None]):
        for block in to_float.resample(frame):
            channels = block.layout.nb_channels
            weights = np.full(channels, 1 / channels, np.float32)
            yield np.dot(block.to_ndarray().reshape(-1, channels), weights)


def _too_long(max_duration_s: float) -> AudioTooLongError:
    return AudioTooLongError(
        f"Audio exceeds maximum allowed duration of {max_duration_s:g}s. Set "
        "VLLM_MAX_AUDIO_DECODE_DURATION_S to increase this limit."
    )


def measure_audio(source: AudioSource, max_duration_s: float | None = None) -> float:
    """About how many seconds a file holds, from its packets, decoding none."""
    seconds = 0.0
    with _audio_stream(source) as stream:
        tick = float(stream.time_base or 0)
        for packet in _packets(stream, []):
            seconds += (packet.duration or 0) * tick
            if max_duration_s and seconds > max_duration_s + _PADDING_S:
                raise _too_long(max_duration_s)
    return seconds


def load_audio_stream(
    path: AudioSource,
    *,
    sr: float | None = 22050,
    mono: bool = True,
    max_duration_s: float | None = None,
    max_decode_bytes: int | None = None,
) -> tuple[np.ndarray, float]:
    """A back end of `load_audio`. With no `sr`, the file's first rate is kept."""
    if not mono:
        raise ValueError("The stream audio back end gives mono audio only.")
    errors: list[str] = []
    samples = bytearray()
    seconds = 0.0
    with _audio_stream(path) as stream:
        for (rate, *_), frames in groupby(
            _frames(stream, errors),
            key=lambda frame: (frame.rate, frame.format.name, frame.layout.name),
        ):
            sr = sr or rate
            resampler = soxr.ResampleStream(rate, sr, 1) if rate != sr else None
            for block in _mono_blocks(frames):
                # Counted before resampling, which a tiny rate would blow up.
                seconds += len(block) / rate
                if max_duration_s and round((seconds - max_duration_s) * sr) > 0:
                    raise _too_long(max_duration_s)
                if max_decode_bytes and round(seconds * sr) * 4 > max_decode_bytes:
                    raise ValueError(
                        f"Decoded audio exceeds {max_decode_bytes} bytes. Set "
                        "VLLM_MAX_AUDIO_DECODE_BYTES to increase this limit."
                    )
                samples += (
                    resampler.resample_chunk(block) if resampler else block
                ).data
            if resampler:
                samples += resampler.resample_chunk(block[:0], last=True).data

    if not seconds or not sr:
        cause = f" that can be decoded ({errors[0]})" if errors else ""
        raise ValueError(f"The audio has no samples{cause}.")
    if errors:
        logger.warning(
            "The audio file is damaged or cut off. Read %.1f s, skipping %d bad "
            "packets (%s).",
            seconds,
            len(errors),
            errors[0],
        )
    return np.frombuffer(samples or bytearray(4), np.float32), sr


@dataclass(frozen=True)
class AudioWarning:
    """Something in a file that was not read. Times are in seconds."""

    code: str
    message: str
    start: float | None = None
    end: float | None = None


@dataclass
class AudioReader:
    """One track of a file, in blocks."""

    source: AudioSource
    sample_rate: int
    check_duration: Callable[[float], None]
    filename: str | None = None
    track: int | None = None
    multichannel: bool = False
    cancelled: threading.Event | None = None

    def __post_init__(self) -> None:
        self.channels = 1
        self.warnings: list[AudioWarning] = []

    @contextmanager
    def _open(self) -> Iterator["av.AudioStream"]:
        with _audio_stream(self.source) as stream:
            tracks = stream.container.streams.audio
            if self.track is not None:
                if not 0 <= self.track < len(tracks):
                    raise VLLMValidationError("No such track.", parameter="audio_track")
                stream = tracks[self.track]
            self.channels = stream.channels if self.multichannel else 1
            yield stream

    def measure(self) -> float:
        with self._open() as stream:
            ticks = sum(packet.duration or 0 for packet in _packets(stream, []))
            seconds = float(ticks * (stream.time_base or 0))
        self.check_duration(seconds - _PADDING_S)
        return seconds

    def blocks(self) -> Generator[np.ndarray, None, None]:
        seconds = 0.0
        with self._open() as stream:
            layout = stream.layout if self.multichannel else "mono"
            convert = av.AudioResampler("fltp", layout, self.sample_rate, 2**16)
            for frame in chain(_frames(stream, []), [None]):
                if self.cancelled and self.cancelled.is_set():
                    raise InterruptedError
                for block in convert.resample(frame):
                    seconds += block.samples / self.sample_rate
                    self.check_duration(seconds)
                    yield block.to_ndarray()
