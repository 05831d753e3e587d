# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a window to its end, in as many passes as that takes."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vllm.inputs import PromptType
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.sampling_params import SamplingParams

from ..audio.windows import Window, rms, split_window
from ..decoding.answer import Answer
from ..decoding.budget import TokenBudget
from ..decoding.engine import Engine, Outputs
from ..decoding.prefetch import Prefetched
from ..decoding.source import MESSAGES, PassEnd, WindowEvents
from ..transcript.gaps import NEGLIGIBLE_S
from ..transcript.result import TranscriptionResult
from ..transcript.segment import (
    FinishReason,
    Segment,
    TextDelta,
)
from .adapter import PassAdapter
from .drafts import Drafter
from .one_pass import TranscriptionPass
from .unreadable import UnreadableStretches

# A pass must get this far, or its start has defeated the model and is skipped.
_MIN_PROGRESS_S = 1.0
# Skips in a row double in length, from the first to the second of these.
_FIRST_SKIP_S, _LONGEST_SKIP_S = 2.0, 30.0
# Each pass encodes the rest of its window again, so there is an end to them.
_MAX_PASSES = 24
# A turn may last this long beyond the end of a segment that starts later.
LONGEST_OVERLAP_S = 60.0
# An answer that ends this early has left out the rest, unless that is quiet.
_EARLY_END_S = 60.0
_QUIET = 0.1


@dataclass
class PassOutcome:
    """How far a pass came, on the recording's clock."""

    reached: float
    last_start: float | None = None
    """Where its last closed segment starts."""
    cut_off: Segment | None = None
    """The segment that it stopped in. Its words are out, but it is not closed."""
    finish_reason: FinishReason = "length"
    ran_out: bool = False
    """Whether it had the last of `max_completion_tokens`, and used them up."""


@dataclass
class WindowDecoder:
    engine: Engine
    adapter: PassAdapter
    make_prompt: Callable[[np.ndarray], PromptType]
    params: SamplingParams
    window_s: float
    result: TranscriptionResult
    """Gets the warnings and the token counts."""
    budget: TokenBudget | None = None
    on_retries: Callable[[int], None] = lambda count: None
    places: asyncio.Semaphore | None = None
    """Bounds how many windows are in the engine at once."""
    drafter: Drafter | None = None

    def _warn(self, code: str, window: Window, reason: FinishReason) -> None:
        channel = "" if window.channel is None else f"Channel {window.channel}: "
        times = round(window.start, 3), round(window.end, 3)
        self.result.warn(AudioWarning(code, channel + MESSAGES[code], *times), reason)

    async def _new_pass(
        self, window: Window, carried: Segment | None, max_tokens: int | None
    ) -> TranscriptionPass:
        prompt = await asyncio.to_thread(self.make_prompt, window.audio)
        params = copy(self.params)
        if drafter := self.drafter:
            prompt, params.prediction_token_ids = await drafter.prepare(window, prompt)

        async def submit(answer: list[int], params: SamplingParams) -> Outputs:
            return self.engine.generate(prompt, answer, params)

        answer_start = ""
        if carried:
            start, end = (
                min(max(time - window.start, 0), window.duration)
                for time in (carried.start, carried.end)
            )
            answer_start = self.adapter.open_answer(
                replace(carried, start=start, end=end)
            )
        limits = filter(None, (max_tokens, self.adapter.most_tokens(window.duration)))
        params.max_tokens = min(limits, default=None)
        make_parser = partial(self.adapter.make_parser, window.duration)
        return TranscriptionPass(
            self.engine.request_id,
            Answer(make_parser, separator=""),
            self.engine.tokenizer,
            params,
            submit,
            answer_start,
        )

    async def _run_pass(
        self, window: Window, carried: Segment | None, outcome: PassOutcome
    ) -> WindowEvents:
        """Decode `window`, finishing the `carried` segment first."""
        outcome.cut_off = carried
        granted = None
        async with AsyncExitStack() as exit_stack:
            if self.budget:
                granted = await self.budget.take(
                    self.adapter.ample_tokens(window.duration)
                )
                if not granted:
                    self.budget.give_back(0)
                    outcome.ran_out = True
                    return
            one_pass = await self._new_pass(window, carried, granted)
            exit_stack.callback(self._account, one_pass, granted)
            transcript = one_pass.transcript
            unreadable = UnreadableStretches(transcript, window)
            events = await exit_stack.enter_async_context(
                aclosing(await one_pass.start())
            )
            counted = 0, 0
            async for event in events:
                counted = self._count_tokens(one_pass, counted)
                if isinstance(event, TextDelta):
                    # The carried words are out already. The rest comes with them.
                    if not carried and not unreadable.holds_back(event):
                        yield event
                    continue
                segment = window.place(event)
                if lost := unreadable.up_to(segment):
                    self._warn("unreadable_text", lost, "length")
                if carried:
                    longer = segment.text.startswith(carried.text)
                    segment = replace(
                        carried,
                        end=max(segment.end, carried.start),
                        text=segment.text if longer else carried.text,
                        tokens=carried.tokens + (segment.tokens if longer else ()),
                    )
                    carried = outcome.cut_off = None
                if event == transcript.cut_off:
                    outcome.cut_off = segment
                else:
                    furthest = max(outcome.reached, segment.end)
                    outcome.reached = min(furthest, segment.end + LONGEST_OVERLAP_S)
                    outcome.last_start = segment.start
                    yield segment
            self._count_tokens(one_pass, counted)

        outcome.finish_reason = one_pass.finish_reason
        if granted and granted < self.adapter.ample_tokens(window.duration):
            outcome.ran_out = one_pass.answer_tokens >= granted
        if transcript.lost_text:
            outcome.finish_reason = "stop"
        # If the answer is unfinished, the next pass hears this stretch again.
        if outcome.finish_reason == "stop" and (lost := unreadable.at_the_end()):
            self._warn("unreadable_text", lost, "length")
        if transcript.dropped_segments:
            self._warn("past_the_end", window.between(window.end, window.end), "stop")

    def _count_tokens(
        self, one_pass: TranscriptionPass, counted: tuple[int, int]
    ) -> tuple[int, int]:
        self.result.prompt_tokens += one_pass.prompt_tokens - counted[0]
        self.result.completion_tokens += one_pass.completion_tokens - counted[1]
        return one_pass.prompt_tokens, one_pass.completion_tokens

    def _account(self, one_pass: TranscriptionPass, granted: int | None) -> None:
        self.on_retries(one_pass.retries)
        if self.budget and granted:
            self.budget.give_back(granted - one_pass.answer_tokens)

    def _ends_early(self, window: Window, reached: float) -> bool:
        """On long audio the model may close its answer long before the end."""
        rest = window.between(reached, window.end)
        return (
            reached > window.start + _MIN_PROGRESS_S
            and rest.duration > _EARLY_END_S
            and rms(rest.audio) > _QUIET * rms(window.audio)
        )

    def _plan_next(
        self, window: Window, outcome: PassOutcome, skip_s: float, is_last: bool
    ) -> tuple[float, bool]:
        """Where the next pass starts, and whether that skips something."""
        cut_off, resume = outcome.cut_off, outcome.reached
        if outcome.finish_reason == "stop":
            early = not is_last and self._ends_early(window, resume)
            return resume if early else window.end, False
        if cut_off:
            resume = max(resume, cut_off.start - NEGLIGIBLE_S)
        lost_from = min(resume, cut_off.start) if cut_off else resume
        if lost_from > window.end - NEGLIGIBLE_S and outcome.last_start is not None:
            # The answer is unfinished, so its last segment's end is in doubt.
            lost_from = outcome.last_start
        code = "loop" if outcome.finish_reason == "repetition" else "broken_off"
        if self.budget and self.budget.is_spent:
            code, until = "max_completion_tokens", window.end
        elif is_last or resume > window.end - NEGLIGIBLE_S:
            until = window.end
        elif resume < window.start + _MIN_PROGRESS_S:
            until = resume + skip_s
            if cut_off:
                until = max(until, min(cut_off.end, resume + _LONGEST_SKIP_S))
            until = window.end if until > window.end - NEGLIGIBLE_S else until
        else:
            return resume, False
        self._warn(code, window.between(lost_from, until), outcome.finish_reason)
        return until, True

    async def transcribe(
        self, window: Window, carried: Segment | None = None
    ) -> WindowEvents:
        """The window's words and segments. `carried` was begun by an earlier pass."""
        skip_s = _FIRST_SKIP_S
        async with self.places or nullcontext():
            for number in range(1, _MAX_PASSES + 1):
                outcome = PassOutcome(window.start)
                async with aclosing(self._run_pass(window, carried, outcome)) as events:
                    async for event in events:
                        yield event
                is_last = number == _MAX_PASSES
                resume, skips = self._plan_next(window, outcome, skip_s, is_last)
                skip_s = min(2 * skip_s, _LONGEST_SKIP_S) if skips else _FIRST_SKIP_S
                carried = outcome.cut_off
                if carried and (skips or outcome.finish_reason == "stop"):
                    end = max(carried.start, min(carried.end, resume))
                    yield replace(carried, end=end)
                    carried = None
                elif carried and carried.speaker is not None:
                    carried = replace(carried, speaker="0")
                yield PassEnd()
                window = window.between(resume, window.end)
                if not window.duration:
                    return
                if window.duration > self.window_s:
                    break

        # What is left of a long pass is decoded in windows, side by side.
        async with AsyncExitStack() as exit_stack:
            parts = []
            for part in split_window(window, self.window_s):
                parts.append(Prefetched(self.transcribe(part, carried)))
                exit_stack.push_async_callback(parts[-1].aclose)
                carried = None
            for part_events in parts:
                async for event in part_events:
                    yield event
