# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Merges the segments of several channels by time."""

import heapq
import math
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from itertools import count

from ..transcript.segment import Segment, TextDelta


class ChannelMerger:
    """Lets a segment out once no channel can have an earlier one."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, Segment]] = []
        self._arrivals = count()

    def release(self, until: float = math.inf) -> list[Segment]:
        released = []
        while self._waiting and self._waiting[0][0] <= until:
            released.append(heapq.heappop(self._waiting)[-1])
        return released

    async def merge(
        self,
        channels: Sequence[AsyncIterator[TextDelta | Segment]],
        ends: Sequence[float],
    ) -> AsyncGenerator[Segment, None]:
        """Merge one window of each channel. `ends` are where those windows end."""
        reached = [0.0] * len(channels)
        unfinished = list(range(len(channels)))
        while unfinished:
            index = min(unfinished, key=reached.__getitem__)
            event = await anext(channels[index], None)
            if event is None:
                unfinished.remove(index)
                reached[index] = ends[index]
            elif isinstance(event, Segment):
                reached[index] = event.start
                entry = (event.start, next(self._arrivals), event)
                heapq.heappush(self._waiting, entry)
            for segment in self.release(min(reached)):
                yield segment
