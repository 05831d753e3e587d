# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One conversation: windows go in, and words and segments come out."""

from dataclasses import dataclass

from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.interfaces_live import LiveFormat, Turn
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.sampling_params import SamplingParams

from ..decoding.engine import Engine
from ..decoding.metrics import get_metrics
from ..decoding.source import MESSAGES
from ..transcript.segment import Segment
from .context import ContextLimits, LiveContext
from .cutter import LiveWindow
from .history import HeardWindow
from .loops import RepeatWatch, cut_loop
from .places import SessionPlaces
from .segmenter import Pause, Segmenter, Words

LiveEvent = Words | Segment | Pause | AudioWarning

_MAX_CONTEXT_CHARACTERS = 16_000


@dataclass(frozen=True)
class _Answer:
    turns: list[Turn]
    unfinished: list[int]
    fault: str | None
    """The code of a warning."""


class LiveSession:
    """Call one method at a time, and `aclose` at the end."""

    def __init__(
        self,
        engine: Engine,
        format: LiveFormat,
        limits: ContextLimits,
        places: SessionPlaces,
    ) -> None:
        self.params = SamplingParams(temperature=0, max_tokens=None)
        """How each window is decoded."""
        self._engine = engine
        self._format = format
        self._limits = limits
        self._places = places
        self._has_place = False
        self._context = LiveContext(engine, format, limits)
        self.history = self._context.history
        self._sound_pattern = format.sound_pattern
        self._segmenter = Segmenter(format.sample_rate, self._sound_pattern)
        self._watch = RepeatWatch(self._sound_pattern)
        # How many windows in a row were loops or repeats, and since when.
        self._suspects = 0
        self._suspect_since = 0.0

    @property
    def prompt_tokens(self) -> int:
        return self._context.prompt_tokens

    @property
    def completion_tokens(self) -> int:
        return self._context.completion_tokens

    @property
    def _scores(self) -> list[tuple[int, float]]:
        return self._context._scores

    def take_place(self) -> None:
        """Needed before `transcribe`. A session may go on after `aclose` with it."""
        self._context.rank = self._places.take()
        self._has_place = True
        get_metrics().sessions.labels(self._engine.model_name).inc()

    async def aclose(self) -> None:
        """Free the engine's request, and the place."""
        try:
            await self._context.drop()
        finally:
            if self._has_place:
                self._has_place = False
                self._places.release(self._context.rank)
                get_metrics().sessions.labels(self._engine.model_name).dec()

    def set_context(self, prompt: str = "", hotwords: str = "") -> None:
        """Give the model names and terms, from the next window on."""
        count, limit = len(prompt) + len(hotwords), _MAX_CONTEXT_CHARACTERS
        unit = "characters"
        if count <= limit:
            header = self._format.get_header(prompt, hotwords)
            count, limit, unit = len(header), self._limits.header_tokens, "tokens"
        if count > limit:
            raise VLLMValidationError(
                f"The prompt, hotwords and keywords take {count} {unit} together, "
                f"and the limit is {limit}.",
                parameter="prompt",
            )
        self._context.header = header

    async def transcribe(self, window: LiveWindow) -> list[LiveEvent]:
        warnings = []
        answer = await self._decode(window)
        if self._must_decode_again(answer):
            answer = await self._decode_afresh(window)
            if self._watch.repeats and not self._watch.is_repeat(answer.turns):
                since = self._suspect_since
                warnings.append(_warning("loop", since, window.start))

        if not self._suspects:
            self._suspect_since = window.start
        self._watch.add(answer.turns)
        is_suspect = answer.fault == "loop" or self._watch.repeats
        self._suspects = self._suspects + 1 if is_suspect else 0
        if self._watch.is_stuck:
            answer = _Answer([], [], "loop")
        if answer.fault:
            warnings.append(_warning(answer.fault, window.start, window.end))

        context = self._context
        is_mid_word = len(answer.unfinished) > len(context.unfinished)
        context.unfinished = answer.unfinished
        if answer.turns:
            context.speaker = answer.turns[-1].speaker
        if not answer.fault:
            self.history.add(
                HeardWindow(window.audio, answer.turns, self._sound_pattern)
            )
        get_metrics().live_windows.labels(self._engine.model_name).inc()
        if is_mid_word and not answer.turns:
            return [*warnings]
        return [*warnings, *self._segmenter.add(window, answer.turns)]

    def end_turn(self) -> list[LiveEvent]:
        """Close the open segment: the audio so far has all been transcribed."""
        # The same words may well be said again in the next turn.
        self._watch = RepeatWatch(self._sound_pattern)
        return [*self._segmenter.close()]

    def _must_decode_again(self, answer: _Answer) -> bool:
        """Whether the context may be what makes the model repeat itself.

        People repeat themselves too, so the checks get rarer as a run goes on.
        """
        if answer.fault == "loop":
            count = self._suspects
        else:
            count = (self._suspects + 1) * self._watch.is_repeat(answer.turns)
        return count.bit_count() == 1

    async def _decode_afresh(self, window: LiveWindow) -> _Answer:
        """Decode the window again, knowing the speakers but not the latest text."""
        get_metrics().loop_retries.labels(self._engine.model_name).inc()
        self.history.latest.clear()
        self._context.unfinished = []
        await self._context.drop()
        return await self._decode(window)

    async def _decode(self, window: LiveWindow) -> _Answer:
        format, context = self._format, self._context
        token_ids = await context.decode(window.audio, self.params)
        text, unfinished = format.decode(context.unfinished + token_ids)
        fault = "broken_off" if len(token_ids) == format.max_text_tokens else None
        if (kept := cut_loop(text, len(window.audio) / format.sample_rate)) != text:
            text, unfinished, fault = kept, [], "loop"
        return _Answer(format.parse(text, context.speaker), unfinished, fault)


def _warning(code: str, start: float, end: float) -> AudioWarning:
    return AudioWarning(code, MESSAGES[code], round(start, 3), round(end, 3))
