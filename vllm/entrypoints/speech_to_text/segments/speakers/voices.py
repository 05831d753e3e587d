# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is known of a voice, and how alike two voices are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .voice_model import unit

# A vector from this much speech is half voice, and half chance.
_HALF_KNOWN_S = 1.0


@dataclass(frozen=True)
class Voice:
    total: np.ndarray
    """The sum of the pieces' vectors, each times its seconds."""
    seconds: float

    @classmethod
    def pool(cls, vectors: np.ndarray, seconds: Sequence[float]) -> "Voice":
        return cls(np.dot(seconds, vectors), sum(seconds))

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(self.total + other.total, self.seconds + other.seconds)

    @property
    def certainty(self) -> float:
        """From 0 to 1: the cosine to expect with as much other speech of this voice."""
        return self.seconds / (self.seconds + _HALF_KNOWN_S)


def certainties(rows: Sequence[Voice], columns: Sequence[Voice]) -> np.ndarray:
    return np.outer([v.certainty for v in rows], [v.certainty for v in columns])


def likeness(rows: Sequence[Voice], columns: Sequence[Voice]) -> np.ndarray:
    """`[rows, columns]`: the cosines that the voices would have after endless speech.

    So one threshold serves for a word and for an hour.
    """
    left, right = (unit(np.array([v.total for v in vs])) for vs in (rows, columns))
    return left @ right.T / np.sqrt(certainties(rows, columns) + 1e-9)
