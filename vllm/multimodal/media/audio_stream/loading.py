# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a whole file into one array, as a back end of `load_audio`."""

import numpy as np

from .decoder import AudioSource
from .reader import AudioReader


class AudioTooLongError(ValueError):
    pass


def _reader(
    source: AudioSource,
    sr: float | None,
    max_duration_s: float | None,
    max_decode_bytes: int | None = None,
) -> AudioReader:
    """A reader that refuses in the words of `load_audio`'s other back ends."""

    def check_duration(seconds: float) -> None:
        rate = reader.sample_rate
        if max_duration_s and round((seconds - max_duration_s) * (rate or 48000)) > 0:
            raise AudioTooLongError(
                f"Audio exceeds maximum allowed duration of {max_duration_s:g}s. Set "
                "VLLM_MAX_AUDIO_DECODE_DURATION_S to increase this limit."
            )
        if max_decode_bytes and rate and round(seconds * rate) * 4 > max_decode_bytes:
            raise ValueError(
                f"Decoded audio exceeds {max_decode_bytes} bytes. Set "
                "VLLM_MAX_AUDIO_DECODE_BYTES to increase this limit."
            )

    reader = AudioReader(source, sr, check_duration)
    return reader


def read_mono(reader: AudioReader) -> np.ndarray:
    """All samples of a reader with one row, in the memory of the result."""
    samples = bytearray()
    for block in reader.blocks():
        samples += block.data
    return np.frombuffer(samples, np.float32)


def measure_audio(source: AudioSource, max_duration_s: float | None = None) -> float:
    """About how many seconds a file plays, from its packets."""
    return _reader(source, None, max_duration_s).measure()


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
    reader = _reader(path, sr, max_duration_s, max_decode_bytes)
    samples = read_mono(reader)
    assert reader.sample_rate is not None
    return samples, reader.sample_rate
