# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Admits as many sessions as the KV cache holds at their largest.

Between two windows a session keeps its blocks and its sequence slot, and the
scheduler cannot preempt it. One session too many could stall all of them.
"""

import asyncio
from itertools import cycle, islice

from vllm.config import VllmConfig
from vllm.utils.math_utils import round_up

from ..decoding.waiting import WaitingLine


class SessionLimitError(Exception):
    """The server has no room for another session."""


def get_session_ranks(config: VllmConfig, session_tokens: int) -> list[int]:
    """The data-parallel rank of each session that this API server may have."""
    cache, parallel = config.cache_config, config.parallel_config
    per_rank = config.scheduler_config.max_num_seqs
    if cache.kv_cache_size_tokens:
        # The cache keeps one block for itself.
        usable = cache.kv_cache_size_tokens - cache.block_size
        fitting = usable // round_up(session_tokens, cache.block_size)
        per_rank = max(1, min(per_rank, fitting))
    ranks = parallel.data_parallel_size
    if parallel.local_engines_only:
        ranks = parallel.data_parallel_size_local
    servers = parallel._api_process_count
    everyones = islice(cycle(range(ranks)), max(servers, per_rank * ranks))
    return list(everyones)[max(0, parallel._api_process_rank) :: servers]


class SessionPlaces:
    """A live session is admitted or refused at once. A file waits for its turn."""

    def __init__(self, ranks: list[int]) -> None:
        self.count = len(ranks)
        self._free = list(ranks)
        # Files leave half of the places to people who are talking now.
        self.for_files = asyncio.Semaphore(max(1, self.count // 2))
        self._line = WaitingLine()

    def take(self) -> int:
        """Take a place on the emptiest rank, and return that rank."""
        if not self._free:
            raise SessionLimitError(
                f"This server has room for {self.count} sessions, and all are in use. "
                "Try again later. More take a larger KV cache and --max-num-seqs, or "
                "a lower --max-model-len."
            )
        rank = max(set(self._free), key=self._free.count)
        self._free.remove(rank)
        return rank

    async def wait(self) -> None:
        """Return when `take` will succeed."""
        await self._line.wait_until(lambda: self._free)

    def release(self, rank: int) -> None:
        self._free.append(rank)
        self._line.notify()
