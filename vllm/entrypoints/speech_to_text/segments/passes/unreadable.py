# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the times of what a parser could not read, from the segments around it."""

from bisect import bisect_right
from dataclasses import dataclass

from ..audio.windows import Window
from ..decoding.answer import Answer
from ..transcript.gaps import SHORTEST_HOLE_S
from ..transcript.segment import Segment, TextDelta


@dataclass
class UnreadableStretches:
    """Is told a pass's events in order, with the segments on the recording's clock."""

    answer: Answer
    window: Window
    _last: Segment | None = None
    _placed: int = 0
    """How many of the answer's unreadable places have been given their times."""
    _follows_loss: bool | None = None
    """Whether the open segment began after such a place. `None` if none is open."""

    def _count(self, offset: float) -> int:
        return bisect_right(self.answer.unreadable_offsets, offset)

    def holds_back(self, delta: TextDelta) -> bool:
        """Words wait for their segment if a gap may have to be sent before them."""
        if self._follows_loss is None:
            self._follows_loss = self._count(delta.offset) > self._placed
        return self._follows_loss

    def _hole(self, until: float) -> Window | None:
        start = self._last.end if self._last else self.window.start
        is_wide = until - start >= SHORTEST_HOLE_S
        return self.window.between(start, until) if is_wide else None

    def up_to(self, segment: Segment) -> Window | None:
        """What was lost before this segment, or else in it."""
        lost = None
        if (count := self._count(segment.offset)) > self._placed:
            hole = self._hole(segment.start) if self._follows_loss else None
            lost = hole or self.window.between(segment.start, segment.end)
            self._placed = count
        self._last, self._follows_loss = segment, None
        return lost

    def at_the_end(self) -> Window | None:
        if len(self.answer.unreadable_offsets) <= self._placed:
            return None
        start = self._last.start if self._last else self.window.start
        return self._hole(self.window.end) or self.window.between(
            start, self.window.end
        )
