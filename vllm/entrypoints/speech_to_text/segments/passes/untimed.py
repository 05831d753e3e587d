# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a window with a model that writes its words, and no times."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext
from dataclasses import dataclass

from ..audio.windows import Window, find_pause
from ..decoding.source import PassEnd, WindowEvents
from ..transcript.segment import Segment
from ..transcript.splitting import split_sentences
from .recovery import PassOutcome, WindowDecoder

# A window that fails is heard again in two parts, unless it is this short.
_SHORTEST_S = 5.0


@dataclass(kw_only=True)
class UntimedDecoder(WindowDecoder):
    """Its segments are sentences, which are found once the words have been timed.

    Nothing tells how far a failed answer came, so no pass can go on from it.
    """

    time_words: Callable[[Segment, Window, str | None], Awaitable[Segment]]

    async def transcribe(
        self, window: Window, carried: Segment | None = None
    ) -> WindowEvents:
        async with self.places or nullcontext():
            segments = await self._decode(window)
        for segment in segments:
            yield segment
        yield PassEnd()

    async def _decode(self, window: Window) -> list[Segment]:
        if window.is_silent:
            return []
        outcome = PassOutcome(window.start)
        async with aclosing(self._run_pass(window, None, outcome)) as events:
            said = [event async for event in events if isinstance(event, Segment)]
        reason = outcome.finish_reason
        if reason != "stop":
            code = "loop" if reason == "repetition" else "broken_off"
            if self.budget and self.budget.is_spent:
                code = "max_completion_tokens"
            elif window.duration > _SHORTEST_S:
                return await self._decode_halves(window)
            self._warn(code, window, reason)
        if not said:
            return []
        language = self.result.language
        return split_sentences(
            await self.time_words(said[0], window, language), language
        )

    async def _decode_halves(self, window: Window) -> list[Segment]:
        rate, latest = window.sample_rate, len(window.audio) * 3 // 5
        cut = await asyncio.to_thread(find_pause, window.audio, rate, latest)
        time = window.start + cut / rate
        first = await self._decode(window.between(window.start, time))
        return first + await self._decode(window.between(time, window.end))
