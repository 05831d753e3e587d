# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Noise, and what microphones, sample rates and codecs do to speech."""

import numpy as np
import soxr
from scipy import fft, signal

from .timeline import SAMPLE_RATE


def decibels(level: float) -> float:
    return 10 ** (level / 20)


def rms(audio: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(audio))))


def coloured_noise(rng: np.random.Generator, samples: int) -> np.ndarray:
    """Noise of unit RMS, from a little bluer than white to darker than brown."""
    size = fft.next_fast_len(max(samples, SAMPLE_RATE), real=True)
    hertz = fft.rfftfreq(size, 1 / SAMPLE_RATE).astype(np.float32)
    slope = float(rng.choice([0, 1, 2, rng.uniform(-0.5, 2.5)]))
    flat_below = 10 ** rng.uniform(-1, 2.5)
    spectrum = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
    noise = fft.irfft(spectrum * np.maximum(hertz, flat_below) ** (-slope / 2), size)
    return noise[:samples] / rms(noise)


def limit_band(rng: np.random.Generator, audio: np.ndarray) -> np.ndarray:
    """The audio as it comes back from a file of a lower sample rate."""
    rate = rng.choice([8_000, 8_000, 11_025, 16_000])
    padded = np.pad(audio, (0, 8))  # Each resampling may round the length down.
    stored = soxr.resample(padded, SAMPLE_RATE, rate)
    return soxr.resample(stored, rate, SAMPLE_RATE)[: len(audio)]


def non_speech(rng: np.random.Generator, samples: int) -> np.ndarray:
    """Zeros, a constant, a tone or noise."""
    kind = rng.random()
    if kind < 0.15:
        return np.zeros(samples, np.float32)
    if kind < 0.2:
        return np.full(samples, rng.choice([-1, 1]), np.float32)
    if kind < 0.3:
        step = 2 * np.pi * 10 ** rng.uniform(1.6, 3.6) / SAMPLE_RATE
        return np.sin(step * np.arange(samples)).astype(np.float32)
    noise = coloured_noise(rng, samples)
    return limit_band(rng, noise) if rng.random() < 0.4 else noise


def degrade(rng: np.random.Generator, speech: np.ndarray) -> np.ndarray:
    """Applies each kind of damage by chance, so some speech stays clean."""
    audio = speech
    if rng.random() < 0.3:  # A tilted spectrum, a high-pass, and either polarity.
        tilt = [1, rng.uniform(-0.6, 0.6)]
        corner = 10 ** rng.uniform(1.3, 2.5)
        b, a = signal.butter(2, corner, "highpass", fs=SAMPLE_RATE)
        audio = signal.lfilter(np.convolve(b, tilt) * rng.choice([-1, 1]), a, audio)
        audio = audio.astype(np.float32)
    if rng.random() < 0.25:  # A codec's error rises and falls with the signal.
        error = rng.standard_normal(len(audio), np.float32)
        audio = audio * (1 + error * decibels(rng.uniform(-40, -18)))
    if rng.random() < 0.4:
        level = rms(speech) * decibels(rng.uniform(-60, -18))
        audio = audio + level * coloured_noise(rng, len(audio))
    if rng.random() < 0.12:  # Six to eight bits, rounded or truncated.
        step = float(np.abs(audio).max()) / rng.uniform(32, 128)
        audio = np.floor(audio / step + float(rng.choice([0, 0.5]))) * step
    if rng.random() < 0.45:
        audio = limit_band(rng, audio)
    return audio
