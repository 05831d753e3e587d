# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bounds the decoded audio in memory. Other uploads wait, still on disk."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vllm import envs
from vllm.platforms import current_platform
from vllm.utils.cpu_resource_utils import get_available_memory

from ..decoding.waiting import WaitingLine

# The samples at 24 kHz, their scaled copy, and the engine's.
_HOST_BYTES_PER_SECOND = 1.1e9 / 3600


def get_seconds_to_fill(cache_seconds: float) -> float:
    """The limit on audio that fills a GPU's KV cache, unless the user has set one.

    It rises above the default only within a quarter of the host's free memory, as a
    host may run an engine for each of several GPUs.
    """
    seconds = envs.VLLM_MAX_AUDIO_INFLIGHT_S
    if envs.is_set("VLLM_MAX_AUDIO_INFLIGHT_S") or current_platform.is_cpu():
        return seconds
    host_seconds = get_available_memory() / 4 / _HOST_BYTES_PER_SECOND
    return max(seconds, min(cache_seconds, host_seconds))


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
