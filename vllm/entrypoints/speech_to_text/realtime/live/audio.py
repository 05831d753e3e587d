# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns the bytes of a stream's packets into samples at the model's rate."""

import functools
import io
from typing import Literal

import numpy as np

from vllm.utils.import_utils import PlaceholderModule

try:
    import soundfile
except ImportError:
    soundfile = PlaceholderModule("soundfile")  # type: ignore[assignment]

try:
    import soxr
except ImportError:
    soxr = PlaceholderModule("soxr")  # type: ignore[assignment]

Encoding = Literal["audio/pcm", "audio/pcmu", "audio/pcma"]

# libsndfile's name, and the type of one little-endian code.
_CODECS = {
    "audio/pcm": ("PCM_16", "<u2"),
    "audio/pcmu": ("ULAW", "u1"),
    "audio/pcma": ("ALAW", "u1"),
}


@functools.cache
def _sample_table(encoding: Encoding) -> np.ndarray:
    """The sample that each code stands for."""
    subtype, dtype = _CODECS[encoding]
    codes = np.arange(np.iinfo(dtype).max + 1, dtype=dtype)
    samples, _ = soundfile.read(
        io.BytesIO(codes.tobytes()),
        dtype="float32",
        format="RAW",
        subtype=subtype,
        endian="LITTLE",
        channels=1,
        samplerate=8000,
    )
    return samples


class PacketDecoder:
    """Gives the same samples however the bytes are cut into packets."""

    def __init__(self, encoding: Encoding, rate: int, target_rate: int) -> None:
        self._table = _sample_table(encoding)
        self._dtype = np.dtype(_CODECS[encoding][1])
        self._resampler = (
            soxr.ResampleStream(rate, target_rate, 1) if rate != target_rate else None
        )
        self._partial_code = b""

    def decode(self, packet: bytes) -> np.ndarray:
        data = self._partial_code + packet
        codes = np.frombuffer(data, self._dtype, len(data) // self._dtype.itemsize)
        self._partial_code = data[codes.nbytes :]
        samples = self._table[codes]
        if self._resampler is None:
            return samples
        return self._resampler.resample_chunk(samples)

    def flush(self) -> np.ndarray:
        """What the resampler still holds. Half a sample waits for its other byte."""
        samples = np.zeros(0, np.float32)
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, last=True)
            self._resampler.clear()
        return samples
