# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Puts a labelled reading into noisy rooms. Its labels move with its words."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal

from vllm.multimodal.media.audio import load_audio

RATE = 24_000


@dataclass(frozen=True)
class Reading:
    audio: np.ndarray
    sentences: list[str]
    cuts: np.ndarray
    """When each sentence's stretch of the audio begins."""
    spans: np.ndarray
    """The start and end of each word: [words, 2]."""

    @classmethod
    def load(cls, recording: Path) -> "Reading":
        """The JSON file beside it lists sentences, with `start`, `text` and `words`.
        A word is a list of its text, its start and its end."""
        items = json.loads(recording.with_suffix(".json").read_bytes())
        return cls(
            load_audio(recording, sr=RATE)[0],
            [item["text"] for item in items],
            np.array([item["start"] for item in items]),
            np.array([word[1:] for item in items for word in item["words"]]),
        )


Room = Callable[[Reading, np.random.Generator], Reading]
Noise = Callable[[int, np.random.Generator], np.ndarray]


def _at_level(sound: np.ndarray, reading: Reading, below_db: float) -> np.ndarray:
    gain = reading.audio.std() / sound.std() * 10 ** (-below_db / 20)
    return (gain * sound).astype(np.float32)


def white(size: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal(size)


def pink(size: int, rng: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(white(size, rng))
    hertz = np.fft.rfftfreq(size, 1 / RATE)
    return np.fft.irfft(spectrum / np.sqrt(hertz.clip(30)), size)


def clapping(size: int, rng: np.random.Generator) -> np.ndarray:
    """A few people, each with hands of their own pitch."""
    sound = np.zeros(size)
    decay = np.exp(-np.arange(RATE // 10) / (0.012 * RATE))
    for _ in range(rng.integers(2, 12)):
        band = rng.uniform(500, 1500) * np.array([1, 4])
        hands = signal.butter(1, band, "bandpass", fs=RATE, output="sos")
        claps = np.zeros(size)
        times = np.cumsum(rng.uniform(0.15, 0.3, 7 * size // RATE + 1)) * RATE
        claps[times[times < size].astype(int)] = rng.uniform(0.3, 1)
        envelope = signal.fftconvolve(claps, decay)[:size]
        sound += signal.sosfilt(hands, envelope * white(size, rng))
    return sound


def music(size: int, rng: np.random.Generator) -> np.ndarray:
    """Plucked chords in the range of a voice."""
    beat = np.arange(int(rng.uniform(0.3, 0.6) * RATE)) / RATE
    chords = [
        np.exp(-2 * beat)
        * sum(
            np.sin(2 * np.pi * 110 * 2 ** (note / 12) * n * beat) / n
            for note in rng.integers(0, 24) + np.array([0, 4, 7])
            for n in range(1, 6)
        )
        for _ in range(size // len(beat) + 1)
    ]
    return np.concatenate(chords)[:size]


def babble(voices: Sequence[Reading]) -> Noise:
    def make(size: int, rng: np.random.Generator) -> np.ndarray:
        shifted = (np.roll(v.audio, rng.integers(len(v.audio))) for v in 2 * [*voices])
        return np.sum([np.resize(audio, size) for audio in shifted], axis=0)

    return make


def under(
    noise: Noise, below_db: float, reading: Reading, rng: np.random.Generator
) -> Reading:
    sound = _at_level(noise(len(reading.audio), rng), reading, below_db)
    return replace(reading, audio=reading.audio + sound)


def interrupted(
    noise: Noise, tag: str, reading: Reading, rng: np.random.Generator
) -> Reading:
    """Two bursts of 3 s between sentences, as loud as the speech."""
    for index in rng.choice(range(1, len(reading.cuts)), 2, replace=False):
        time, sentences = reading.cuts[index], list(reading.sentences)
        sentences[index] = f"{tag} {sentences[index]}".strip()
        burst = _at_level(noise(3 * RATE, rng), reading, 0)
        reading = Reading(
            np.insert(reading.audio, round(time * RATE), burst),
            sentences,
            reading.cuts + 3 * (reading.cuts > time),
            reading.spans + 3 * (reading.spans[:, :1] >= time),
        )
    return reading


def hesitant(reading: Reading, rng: np.random.Generator) -> Reading:
    """Four pauses of 1 to 4 s before any words, in a room with some noise."""
    audio, spans = reading.audio, reading.spans
    for index in rng.choice(len(spans), 4, replace=False):
        time, seconds = spans[index, 0], rng.uniform(1, 4)
        audio = np.insert(audio, round(time * RATE), np.zeros(round(seconds * RATE)))
        spans = spans + seconds * (spans[:, :1] >= time)
    return under(pink, 15, replace(reading, audio=audio, spans=spans), rng)


def hall(reading: Reading, rng: np.random.Generator) -> Reading:
    """An echo as loud as the voice, which falls by 60 dB in 0.7 s."""
    tail = white(RATE, rng) * 10 ** (-3 * np.arange(RATE) / (0.7 * RATE))
    echo = signal.fftconvolve(reading.audio, tail)[: len(reading.audio)]
    return replace(reading, audio=reading.audio + _at_level(echo, reading, 0))


def hurried(reading: Reading, rng: np.random.Generator) -> Reading:
    """No pause is left between the words, and all goes 1.4 times as fast."""
    edges = (reading.spans * RATE).round().astype(int)
    words = np.concatenate([reading.audio[start:end] for start, end in edges])
    times = np.r_[0, np.cumsum(edges[:, 1] - edges[:, 0])] / RATE / 1.4
    audio = signal.resample_poly(words, 5, 7).astype(np.float32)
    return replace(reading, audio=audio, spans=np.c_[times[:-1], times[1:]])


def rooms(others: Sequence[Reading]) -> dict[str, Room]:
    """`others` are the people who talk in the background."""
    return {
        "Clean": lambda reading, rng: reading,
        "White noise at 10 dB": partial(under, white, 10),
        "White noise at 0 dB": partial(under, white, 0),
        "Pink noise at 5 dB": partial(under, pink, 5),
        "Other voices at 10 dB": partial(under, babble(others), 10),
        "Music at 10 dB": partial(under, music, 10),
        "A hall's echo": hall,
        "Fast, with no pauses": hurried,
        "Long pauses, in noise": hesitant,
        "Bursts of clapping": partial(interrupted, clapping, ""),
        "Bursts of music": partial(interrupted, music, ""),
        "Bursts of music, with tags": partial(interrupted, music, "[Music]"),
    }
