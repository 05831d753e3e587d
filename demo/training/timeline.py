# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Who says what and when, in samples and in encoder frames."""

from dataclasses import dataclass, replace

SAMPLE_RATE = 24_000
HOP = 3_200
"""Samples in one encoder frame."""
MAX_FRAMES = 120
"""16 s, so that a clip of 15 s still fits when a codec has padded it."""


def count_frames(samples: int) -> int:
    return -(-samples // HOP)


@dataclass(frozen=True)
class Turn:
    voice: int
    """An index into `VOICES`."""
    words: tuple[int, ...]
    """Indices into `WORDS`."""
    ends: tuple[int, ...]
    """Each word's last sample, counted from `start`."""
    start: int = 0

    def shifted(self, samples: int) -> "Turn":
        return replace(self, start=self.start + samples)

    @property
    def first_frame(self) -> int:
        return self.start // HOP

    @property
    def word_frames(self) -> list[int]:
        """The frame in which each word ends."""
        return [(self.start + end) // HOP for end in self.ends]

    @property
    def last_frame(self) -> int:
        return self.word_frames[-1]
