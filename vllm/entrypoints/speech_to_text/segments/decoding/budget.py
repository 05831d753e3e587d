# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Shares `max_completion_tokens` among engine requests that run side by side."""

from .waiting import WaitingLine


class TokenBudget:
    """Requests take their share in the recording's order.

    One that cannot have all it may need waits for the running ones to return
    what they did not use, so a small budget is spent on the recording's start.
    """

    def __init__(self, tokens: int) -> None:
        self._left = tokens
        self._holders = 0
        self._line = WaitingLine()

    @property
    def is_spent(self) -> bool:
        return not (self._left or self._holders)

    async def take(self, wanted: int) -> int:
        """Take `wanted` tokens, or the last ones. Call `give_back` afterwards."""
        await self._line.wait_until(lambda: self._left >= wanted or not self._holders)
        granted = min(wanted, self._left)
        self._left -= granted
        self._holders += 1
        return granted

    def give_back(self, unused: int) -> None:
        self._left += max(0, unused)
        self._holders -= 1
        self._line.notify()
