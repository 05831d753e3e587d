# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Silences a channel where it holds only the echo of another one."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from vllm.utils.import_utils import PlaceholderModule

try:
    from scipy import fft, ndimage
except ImportError:
    fft = PlaceholderModule("scipy").placeholder_attr("fft")
    ndimage = PlaceholderModule("scipy").placeholder_attr("ndimage")

# Leaks are measured anew in each stretch, since people and microphones move.
_STRETCH_S = 10
_FRAME_S = 0.02
_LONGEST_DELAY_S = 0.5
# Two channels share a sound if their correlation's peak is this many times its RMS.
_SHARED_PEAK = 12.0
# In frames: how long a sound's echo may ring, and a word be faint at its edges.
_RING = 11
_EDGES = 21
# As ratios of power: what is clearly above a leak or the noise, and what is a tie.
_CLEARLY = 4.0
_TIE = 1.25
_SILENT_POWER = 1e-12


def _delay(first: np.ndarray, second: np.ndarray, most: int) -> int | None:
    """From two spectra, how many samples later the second has their shared sound."""
    cross = second * first.conj()
    # With all frequencies made equally loud, unrelated voices have no peak.
    correlation = fft.irfft(cross / (np.abs(cross) + np.finfo(np.float32).tiny))
    near = np.abs(np.roll(correlation, most)[: 2 * most + 1])
    is_shared = near.max() > _SHARED_PEAK * np.sqrt(np.mean(near**2))
    return int(near.argmax()) - most if is_shared else None


def _is_explained(own: np.ndarray, other: np.ndarray, tie: float) -> np.ndarray:
    """The frames whose power `own` is no more than what leaks from `other`."""
    loud = other > other.max() / 10
    # The leak is always there, so it is what remains while nobody else speaks.
    leak = np.quantile(own[loud] / other[loud], 0.2)
    if leak > tie:
        return np.zeros(len(own), bool)
    noise = np.quantile(own, 0.05)
    other = ndimage.maximum_filter1d(other, _RING)
    # The loudest channel keeps a sound, and the first of equally loud ones.
    return own <= np.minimum(_CLEARLY * (leak * other + noise), tie * other)


def _silence_echoes(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    size = max(1, round(_FRAME_S * sample_rate))
    frames = np.pad(audio, ((0, 0), (0, -audio.shape[1] % size)))
    frames = frames.reshape(len(audio), -1, size)
    power = ndimage.uniform_filter1d(frames.var(axis=2, dtype=np.float64), 3)
    power += _SILENT_POWER
    most = round(_LONGEST_DELAY_S * sample_rate)
    # With all frames made equally loud, a faint leak counts as much as speech does.
    even = (frames / np.sqrt(power[..., None], dtype=np.float32)).reshape(
        len(audio), -1
    )
    spectra = fft.rfft(even, fft.next_fast_len(even.shape[1] + 2 * most, real=True))
    is_echo = np.zeros(power.shape, bool)
    for i, j in combinations(range(len(audio)), 2):
        if (delay := _delay(spectra[i], spectra[j], most)) is not None:
            lag = abs(delay) / size
            late = ndimage.shift(
                power[[i, j]], (0, round(lag)), order=0, mode="nearest"
            )
            is_echo[j] |= _is_explained(power[j], late[0], _TIE)
            is_echo[i] |= _is_explained(power[i], late[1], 1 / _TIE)
    for row in np.flatnonzero(is_echo.any(axis=1)):
        is_own = ~is_echo[row] & (power[row] > _CLEARLY * np.quantile(power[row], 0.05))
        frames[row, is_echo[row] & ~ndimage.maximum_filter1d(is_own, _EDGES)] = 0
    return frames.reshape(len(audio), -1)[:, : audio.shape[1]]


def without_crosstalk(
    blocks: Iterable[np.ndarray], sample_rate: int
) -> Iterator[np.ndarray]:
    """The same `[channels, samples]`, in other blocks. Whoever speaks on a channel is
    left as they are, also while others speak."""
    held: list[np.ndarray] = []
    size, done = _STRETCH_S * sample_rate, 0
    for block in blocks:
        held.append(block)
        # The last stretch is never short, or its leaks could not be measured.
        while sum(part.shape[1] for part in held) >= 2 * size:
            audio = np.hstack(held)
            stretch = _silence_echoes(audio[:, : size + sample_rate], sample_rate)
            yield stretch[:, done:size]
            # A second on both sides is heard too, since an echo comes late.
            held, done = [audio[:, size - sample_rate :]], sample_rate
    if held:
        yield _silence_echoes(np.hstack(held), sample_rate)[:, done:]
