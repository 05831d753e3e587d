# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds out whether edited segments were moved, and where each lay before.

A saved transcript does not have a segment's former times. But a segment held its
words, so their stored times tell how far it can have moved.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .segment import Segment, TimedWord

# Times are stored to the millisecond, and a shift may round them again.
ROUNDING_S = 0.0011


@dataclass(frozen=True)
class _Fit:
    """A segment holds its words if they move by anything from `least` to `most`."""

    index: int
    least: float
    most: float

    def allows(self, shift: float) -> bool:
        return self.least - ROUNDING_S <= shift <= self.most + ROUNDING_S

    @property
    def is_possible(self) -> bool:
        return self.least <= self.most + ROUNDING_S

    def __and__(self, other: "_Fit") -> "_Fit":
        return _Fit(
            self.index, max(self.least, other.least), min(self.most, other.most)
        )

    def roundest(self) -> float:
        """People shift by round numbers."""
        middle = (self.least + self.most) / 2
        rounded = (round(middle, digits) for digits in range(3))
        inside = (s for s in rounded if self.least - 1e-6 <= s <= self.most + 1e-6)
        return next(inside, round(middle, 3))


def _runs(fits: Sequence[_Fit]) -> Iterator[tuple[list[_Fit], _Fit]]:
    """Neighbours that can have moved together, and the shifts that all allow."""
    first = 0
    while first < len(fits):
        stop, shared = first + 1, fits[first]
        while stop < len(fits) and (shared & fits[stop]).is_possible:
            stop, shared = stop + 1, shared & fits[stop]
        yield list(fits[first:stop]), shared
        first = stop


def _outside(
    words: Sequence[TimedWord], segment: Segment, shift: float = 0
) -> list[TimedWord]:
    first, last = segment.start - shift - ROUNDING_S, segment.end - shift + ROUNDING_S
    return [word for word in words if not first <= word.middle <= last]


@dataclass
class ShiftFinder:
    segments: Sequence[Segment]
    words: Sequence[Sequence[TimedWord]]
    """The stored words that each segment's text was found in, if it was found."""
    count_within: Callable[[int, float], int]
    """How many words of a segment are stored within its time, less a shift."""

    def _fit(self, index: int) -> _Fit:
        segment, words = self.segments[index], self.words[index]
        least = segment.start - min(word.start for word in words)
        return _Fit(index, least, segment.end - max(word.end for word in words))

    def _is_said_there_too(self, fits: Sequence[_Fit], shift: float) -> bool:
        """The text alone cannot tell which of two equal segments was deleted."""
        return all(
            self.count_within(fit.index, shift) >= len(self.words[fit.index])
            for fit in fits
        )

    def _only_an_edge_moved(self, fit: _Fit) -> bool:
        """Whether a segment was trimmed, or took a few words from a neighbour."""
        if fit.most - fit.least < 10 * ROUNDING_S:
            return False
        words = self.words[fit.index]
        outside = _outside(words, self.segments[fit.index])
        if 2 * len(outside) > len(words):
            return False
        for neighbour in self.segments[max(0, fit.index - 1) : fit.index + 2]:
            outside = _outside(outside, neighbour)
        return not outside

    def _shifts(self, fits: Sequence[_Fit]) -> Iterator[tuple[int, float]]:
        latest = 0.0
        for run, shared in _runs(fits):
            moved = [fit for fit in run if not fit.allows(0)]
            if self._is_said_there_too(moved, 0) or (
                len(moved) == 1 and self._only_an_edge_moved(moved[0])
            ):
                latest = 0.0
            elif not (shared.allows(latest) or self._is_said_there_too(run, latest)):
                latest = shared.roundest()
            # One segment that has moved is no sign that its neighbours have.
            is_alone = len(moved) == 1 and len(run) < len(fits)
            for fit in run:
                yield fit.index, 0 if is_alone and fit is not moved[0] else latest

    def former_times(self) -> Iterator[tuple[float, float]]:
        """Each segment's start and end, as they were when its words were stored."""
        fits = [self._fit(index) for index, words in enumerate(self.words) if words]
        shifts = dict(self._shifts([fit for fit in fits if fit.is_possible]))
        # A segment that tells nothing itself has moved as the one before it has.
        shift = next(iter(shifts.values()), 0)
        for index, (segment, words) in enumerate(zip(self.segments, self.words)):
            shift = shifts.get(index, shift)
            if (
                index not in shifts
                and 2 * len(_outside(words, segment, shift)) > len(words)
                and self.count_within(index, shift) < len(words)
            ):
                # It has become too short for its words, which are squeezed into it.
                yield min(w.start for w in words), max(w.end for w in words)
            else:
                yield segment.start - shift, segment.end - shift
