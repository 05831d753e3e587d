# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The fast parts of the search and of the scores equal their plain formulas."""

from itertools import pairwise

import numba
import numpy as np
import pytest
from scipy import ndimage, stats

from vllm.entrypoints.speech_to_text.segments.transcript import (
    letter_sounds,
    spectra,
    word_lattice,
)
from vllm.entrypoints.speech_to_text.segments.transcript.compiled import compiled

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.parametrize("back", [False, True])
@pytest.mark.parametrize("frames", [1, 5, 40])
def test_crossing_sums_over_every_length(frames, back):
    rng = np.random.default_rng(frames)
    odds, weights = rng.uniform(0.1, 2, frames), rng.random(frames + 1)
    edges = np.arange(frames + 1)
    length = edges[:, None] - edges
    any_length = np.tril([[odds[start:end].prod() for start in edges] for end in edges])
    letter = any_length * stats.poisson.pmf(length, 3.0) * (length < 12)
    lengths, padded = word_lattice.length_odds(3.0), np.pad(odds, 1)
    for found, matrix in [
        (word_lattice.cross_letter(weights, padded, lengths, back), letter),
        (word_lattice.cross_pause(weights, padded, back), any_length),
    ]:
        np.testing.assert_allclose(found, (matrix.T if back else matrix) @ weights)


def test_loops_are_compiled_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError):
        numba.njit(lambda: 1, cache=True)
    assert compiled(lambda: 1)() == 1


@pytest.mark.parametrize("samples", [441, 500, 30_000])
@pytest.mark.parametrize("size", [320, 441, 882])
def test_bands_and_periods_are_those_of_each_frame(samples, size):
    audio = np.random.default_rng(0).normal(0.2, 0.1, samples).astype(np.float32)
    audio[7] = np.nan
    centres = np.arange(size / 4, samples, size / 2).astype(int)
    frames = audio.take(centres[:, None] + np.arange(size) - size // 2, mode="clip")
    frames = np.nan_to_num(frames)
    frames -= frames.mean(axis=1, keepdims=True)
    bins = np.abs(np.fft.rfft(frames * np.hanning(size)))
    edges = [4, 12, 24, 40, 64, 100, 144, 320]
    bands = [(bins[:, low:high] ** 2).sum(axis=1) for low, high in pairwise(edges)]
    correlation = np.fft.irfft(np.pad(bins[:, 3:81], ((0, 0), (3, 0))))
    periodic = correlation[:, 10:57].max(axis=1) / correlation[:, 0]
    found = spectra.measure_frames(audio, centres, size)
    np.testing.assert_allclose(found[:7], 10 * np.log10(bands), atol=1e-3)
    np.testing.assert_allclose(found[7], periodic, atol=1e-4)


@pytest.mark.parametrize("frames", [1, 2, 9, 10, 101])
def test_percentiles_and_runs_equal_the_libraries(frames):
    values = np.random.default_rng(frames).random((3, frames))
    for percent in (5, 90, 95):
        found = letter_sounds._percentile(np.sort(values), percent)
        np.testing.assert_allclose(found, np.percentile(values, percent, axis=1))
    for holds in values < [[0.5], [0.9], [1]]:
        expected = ndimage.binary_opening(holds, np.ones(10))
        np.testing.assert_array_equal(letter_sounds._lasts(holds, 10), expected)
