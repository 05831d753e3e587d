# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns decoded frames into rows of float samples, and mixes the rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vllm.multimodal.mono import mix_to_mono

if TYPE_CHECKING:
    import av

# -80 dBFS, which is above the dither of 16-bit silence.
SILENT_PEAK = 1e-4

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


def frame_kind(frame: "av.AudioFrame") -> tuple[int, str, int]:
    """Frames of one kind can be converted together."""
    return frame.rate, frame.format.name, frame.layout.nb_channels


def to_samples(frames: Sequence["av.AudioFrame"]) -> np.ndarray:
    """Float32 `[channels, samples]` at full scale 1, from frames of one kind."""
    format, channels = frames[0].format, frames[0].layout.nb_channels
    dtype = np.dtype(_DTYPES[format.packed.name])
    width = dtype.itemsize * (1 if format.is_planar else channels)
    planes = [
        [memoryview(plane)[: frame.samples * width] for plane in frame.planes]
        for frame in frames
    ]
    data = bytearray().join(piece for plane in zip(*planes) for piece in plane)
    with np.errstate(over="ignore", invalid="ignore"):
        samples = np.frombuffer(data, dtype).astype(np.float32, copy=False)
    if dtype.kind != "f":
        samples /= 2.0 ** (8 * dtype.itemsize - 1)
    if dtype.kind == "u":
        samples -= 1
    if format.is_planar:
        return samples.reshape(channels, -1)
    return np.ascontiguousarray(samples.reshape(-1, channels).T)


def mix_to_rows(samples: np.ndarray, rows: int) -> np.ndarray:
    """Spare rows are silent, and spare channels are mixed into the rows."""
    if rows == 1:
        return mix_to_mono(samples)[None]
    mixed = np.zeros((rows, samples.shape[1]), np.float32)
    for row in range(min(rows, len(samples))):
        mixed[row] = mix_to_mono(samples[row::rows])
    return mixed
