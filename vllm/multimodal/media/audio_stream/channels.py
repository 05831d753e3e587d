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
_SILENT_PEAK = 1e-4

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


def is_silent(samples: np.ndarray) -> bool:
    return abs(samples).max(initial=0) <= _SILENT_PEAK


def frame_kind(frame: "av.AudioFrame") -> tuple[int, str, int]:
    """Frames of one kind can be converted together."""
    return frame.rate, frame.format.name, frame.layout.nb_channels


def _to_float(samples: np.ndarray) -> np.ndarray:
    if (dtype := samples.dtype) == np.float32:
        return samples
    with np.errstate(over="ignore", invalid="ignore"):
        samples = samples.astype(np.float32)
    if dtype.kind != "f":
        samples /= 2.0 ** (8 * dtype.itemsize - 1)
    if dtype.kind == "u":
        samples -= 1
    return samples


def to_channels(frames: Sequence["av.AudioFrame"]) -> list[np.ndarray]:
    """Each channel as float32 at full scale 1, from frames of one kind. The arrays may
    be views of a frame."""
    format, channels = frames[0].format, frames[0].layout.nb_channels
    dtype, width = _DTYPES[format.packed.name], 1 if format.is_planar else channels
    parts = [
        [
            np.frombuffer(memoryview(p), dtype, frame.samples * width)
            for p in frame.planes
        ]
        for frame in frames
    ]
    planes = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
    return [_to_float(plane[at::width]) for plane in planes for at in range(width)]


def to_samples(frames: Sequence["av.AudioFrame"]) -> np.ndarray:
    """The same as one array, `[channels, samples]`."""
    return np.array(to_channels(frames))


def mix_to_rows(samples: np.ndarray | Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Spare rows are silent, and spare channels are mixed into the rows."""
    if rows == 1:
        return mix_to_mono(samples)[None]
    mixed = np.zeros((rows, len(samples[0])), np.float32)
    for row in range(min(rows, len(samples))):
        mixed[row] = mix_to_mono(samples[row::rows])
    return mixed
