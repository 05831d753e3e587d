# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs an async generator ahead of its reader."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Prefetched(Generic[_T]):
    """Starts at once, and keeps the items, then any error, for the reader."""

    def __init__(self, source: AsyncGenerator[_T, None]) -> None:
        self._items: asyncio.Queue[_T | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._fill(source))
        self._task.add_done_callback(lambda _: self._items.put_nowait(None))

    async def _fill(self, source: AsyncGenerator[_T, None]) -> None:
        async with aclosing(source):
            async for item in source:
                self._items.put_nowait(item)

    def __aiter__(self) -> "Prefetched[_T]":
        return self

    async def __anext__(self) -> _T:
        if (item := await self._items.get()) is None:
            self._items.put_nowait(None)  # Whoever asks again must not wait for ever.
            self._task.result()
            raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        """Stop the generator, and wait until it has cleaned up."""
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
