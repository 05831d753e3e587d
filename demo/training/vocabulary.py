# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the miniature knows, and which speech is kept out of its training."""

import zlib
from dataclasses import dataclass

import numpy as np

DIGITS = (
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
)
COMMANDS = ("yes", "no", "stop", "go", "left", "right", "up", "down", "hello", "world")
WORDS = DIGITS + COMMANDS
VOICES = ("en-us", "en-us+f3", "en-gb-scotland+m3")

MAX_SECONDS = 15
MAX_TURNS = 5
MAX_WORDS = 10
"""The most words in one turn."""

AUDIBLE = 0.005
"""A turn runs from its first to its last sample above this share of full scale."""

_LENGTH_ODDS = np.array([3, 4, 5, 5, 4, 3, 2, 1.5, 1.5, 1.5])


@dataclass(frozen=True)
class Script:
    """A phrase, and how espeak-ng is to say it."""

    text: str
    voice: str = "en-us"
    speed: int = 175
    """Words a minute."""
    pitch: int = 50


def is_held_out(text: str) -> bool:
    """Whether training never hears this phrase: one in eight of two words or more."""
    return " " in text and zlib.crc32(text.encode()) % 8 == 0


def draw_script(rng: np.random.Generator, voice: str, *, held_out: bool) -> Script:
    """Training has the even speeds and pitches, and evaluation the odd ones."""
    length = 1 + rng.choice(MAX_WORDS, p=_LENGTH_ODDS / _LENGTH_ODDS.sum())
    text = " ".join(rng.choice(WORDS, length))
    while length > 1 and is_held_out(text) != held_out:
        text = " ".join(rng.choice(WORDS, length))
    speeds = range(131, 190, 2) if held_out else range(120, 201, 2)
    pitches = range(31, 70, 2) if held_out else range(28, 73, 2)
    return Script(text, voice, int(rng.choice(speeds)), int(rng.choice(pitches)))
