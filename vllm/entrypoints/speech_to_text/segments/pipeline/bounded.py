# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Works through many inputs, a few at a time."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from itertools import islice
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


async def as_finished(
    work: Callable[[_T], Coroutine[Any, Any, _R]], inputs: Iterable[_T], most: int
) -> AsyncGenerator[_R, None]:
    """The results, as they finish. An input is taken only when its turn has come."""
    inputs = iter(inputs)
    running: set[asyncio.Task[_R]] = set()
    try:
        while True:
            running |= {
                asyncio.create_task(work(x))
                for x in islice(inputs, most - len(running))
            }
            if not running:
                return
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            # The failed ones come last, so that they hide no result.
            for task in sorted(done, key=lambda task: task.exception() is not None):
                running.remove(task)
                yield task.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
