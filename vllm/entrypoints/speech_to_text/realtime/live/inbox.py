# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The messages that have been received and not yet handled."""

import asyncio
import contextlib
import sys
from collections import deque


class Inbox:
    """A queue that is bounded by memory, for one reader and one writer.

    Waits end after `timeout`, so that both sides can look after other things.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._num_bytes = 0
        self._messages: deque[str | bytes] = deque()
        self._changed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self._num_bytes >= self._max_bytes

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: str | bytes) -> None:
        self._messages.append(message)
        self._num_bytes += sys.getsizeof(message)
        self._changed.set()

    async def get(self, timeout: float) -> str | bytes | None:
        if self._messages:
            # A backlog of small messages must not keep other sessions waiting.
            await asyncio.sleep(0)
        else:
            await self.wait_for_change(timeout)
        if not self._messages:
            return None
        message = self._messages.popleft()
        self._num_bytes -= sys.getsizeof(message)
        self._changed.set()
        return message

    async def wait_for_change(self, timeout: float) -> None:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()
