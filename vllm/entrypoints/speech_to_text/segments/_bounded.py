# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs many jobs, a few at a time."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from itertools import islice
from typing import Any, TypeVar

from vllm.config import VllmConfig

_T = TypeVar("_T")
_R = TypeVar("_R")

# Each recording holds a file open, and a process may often have only 1,024.
_MAX_OPEN_FILES = 512


def recordings_to_fill(config: VllmConfig) -> int:
    """How many recordings keep an engine busy while further ones are being read."""
    ranks = config.parallel_config.data_parallel_size
    return min(_MAX_OPEN_FILES, 2 * config.scheduler_config.max_num_seqs * ranks)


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
