# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bounds the decoded audio in memory. Other uploads wait, still on disk."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..decoding.waiting import WaitingLine


class AudioAdmission:
    """First come, first served: a short recording does not pass a long one."""

    def __init__(self, max_seconds: float) -> None:
        """Admit `max_seconds` of audio at once, or any amount if that is 0."""
        self.max_seconds = max_seconds
        self._admitted: list[float] = []
        self._line = WaitingLine()

    def _fits(self, seconds: float) -> bool:
        unbounded = not (self.max_seconds and self._admitted)
        return unbounded or sum(self._admitted) + seconds <= self.max_seconds

    @asynccontextmanager
    async def hold(self, seconds: float) -> AsyncIterator[None]:
        await self._line.wait_until(lambda: self._fits(seconds))
        self._admitted.append(seconds)
        try:
            yield
        finally:
            self._admitted.remove(seconds)
            self._line.notify()
