# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures the spectrum of each frame of the audio, for `letter_sounds`."""

from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from .compiled import compiled

# A frame's spectrum has a bin for every 25 Hz, and is used up to 8 kHz.
_BAND_EDGES = np.array([100, 300, 600, 1000, 1600, 2500, 3600, 8000]) // 25
_HARMONICS = slice(3, 81)
# The periods of a voice, from 400 to 70 Hz, in samples at 4 kHz.
_PERIODS = slice(10, 57)
# The samples of this many frames stay in a core's cache.
_CACHED_FRAMES = 64
_LOUDEST = 1e6
_QUIETEST = np.float32(1e-6)


@lru_cache(16)
def _taper(size: int) -> np.ndarray:
    return np.hanning(size).astype(np.float32)


@compiled
def _cut_frames(audio: np.ndarray, starts: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Each frame's samples, less their mean, and tapered."""
    size = len(taper)
    frames = np.empty((len(starts), size), np.float32)
    for row in range(len(starts)):
        samples, total = audio[starts[row] :], np.float32(0)
        for at in range(size):
            total += samples[at]
        mean = total / np.float32(size)
        for at in range(size):
            frames[row, at] = (samples[at] - mean) * taper[at]
    return frames


@compiled
def _sum_bands(bins: np.ndarray, low: np.ndarray, bands: np.ndarray) -> None:
    """Fill in each frame's lowest magnitudes, and the power in each of its bands."""
    magnitudes = np.full(_BAND_EDGES[-1], _QUIETEST)
    for row in range(len(bins)):
        for at in range(min(bins.shape[1], len(magnitudes))):
            bin = bins[row, at]
            magnitudes[at] = np.sqrt(bin.real**2 + bin.imag**2) + _QUIETEST
        for at in range(low.shape[1]):
            low[row, at] = magnitudes[at]
        for band in range(bands.shape[1]):
            own = magnitudes[_BAND_EDGES[band] : _BAND_EDGES[band + 1]]
            power = np.float32(0)
            for at in range(len(own)):
                power += own[at] ** 2
            bands[row, band] = power


def _samples_between(audio: np.ndarray, first: int, stop: int) -> np.ndarray:
    """The first and the last sample go on beyond the ends."""
    before = np.full(max(0, -first), audio[0])
    after = np.full(max(0, stop - len(audio)), audio[-1])
    part = np.concatenate([before, audio[max(0, first) : stop], after], dtype="f4")
    if not -_LOUDEST <= part.min() <= part.max() <= _LOUDEST:
        part = np.nan_to_num(part, posinf=0, neginf=0).clip(-_LOUDEST, _LOUDEST)
    return part


def measure_frames(audio: np.ndarray, centres: np.ndarray, size: int) -> np.ndarray:
    """For the `size` samples around each centre: their bands in decibels, how periodic
    they are, and how steady. The result is [bands + 2, frames]."""
    first, starts = centres[0] - size // 2, centres - centres[0]
    part = _samples_between(audio, first, first + starts[-1] + size)
    low = np.empty((len(starts), _HARMONICS.stop), np.float32)
    bands = np.empty((len(starts), len(_BAND_EDGES) - 1), np.float32)
    for at in range(0, len(starts), _CACHED_FRAMES):
        frames = _cut_frames(part, starts[at : at + _CACHED_FRAMES], _taper(size))
        _sum_bands(fft.rfft(frames), low[at:], bands[at:])

    low[:, : _HARMONICS.start] = 0
    correlation = fft.irfft(low)
    periodic = correlation[:, _PERIODS].max(axis=1) / correlation[:, 0]
    # An instrument holds its harmonics for longer than a voice does.
    comb = np.log(low[:, _HARMONICS])
    comb -= ndimage.uniform_filter1d(comb, 9)
    comb /= np.sqrt(np.einsum("ij,ij->i", comb, comb))[:, None] + 1e-3
    ring = comb.take(np.arange(-4, len(comb) + 4), axis=0, mode="wrap")
    steady = np.einsum("ij,ij->i", ring[:-8], ring[8:])
    return np.vstack([10 * np.log10(bands.T), periodic, steady])
