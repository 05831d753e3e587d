# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How requests wait for a share of something: memory, tokens or the KV cache."""

import asyncio
from collections.abc import Callable


class WaitingLine:
    """First come, first served: a small request does not pass a large one."""

    def __init__(self) -> None:
        # asyncio's lock wakes its waiters in order. Its holder is next in line.
        self._front = asyncio.Lock()
        self._changed = asyncio.Event()

    async def wait_until(self, has_room: Callable[[], object]) -> None:
        """Wait for your turn and for room. Take the room before the next `await`."""
        async with self._front:
            while not has_room():
                self._changed.clear()
                await self._changed.wait()

    def notify(self) -> None:
        """Call this when some of the room has been given back."""
        self._changed.set()
