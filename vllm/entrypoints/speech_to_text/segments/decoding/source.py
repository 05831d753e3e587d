# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface between a transcription and the model that gives its segments.

`passes` implements it for models that answer once they have heard a whole window,
and `live` for models that write as they listen. A model's adapter makes one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
)
from dataclasses import dataclass

from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_limits import AudioLimits

from ..audio.windows import Window
from ..options import MIN_WINDOW_S
from ..speakers.linking import PassEnd
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment, TextDelta
from .budget import TokenBudget
from .engine import Engine
from .options import TranscriptionOptions

_WINDOW_S = 300
# A default window takes this much of a pass, as a few minutes can be very dense.
_WINDOW_SHARE = 0.5

# What a warning says, by its code.
MESSAGES = {
    "loop": "The model kept repeating itself here, so some speech may be missing.",
    "broken_off": "The model's answer broke off here, so some speech may be missing.",
    "max_completion_tokens": "max_completion_tokens ran out before this was done.",
    "unreadable_text": "Some of what the model wrote here could not be read.",
    "past_the_end": "The model wrote segments past the audio here. They were dropped.",
}


@dataclass(frozen=True)
class WindowPlan:
    one_pass_s: float
    """A recording of up to this length is not cut."""
    window_s: float
    parallel_windows: int


@dataclass(frozen=True)
class RecordingTask:
    """One recording's request, and what all of its windows share."""

    engine: Engine
    options: TranscriptionOptions
    plan: WindowPlan
    result: TranscriptionResult
    """Gets the warnings and the token counts."""
    budget: TokenBudget | None
    seconds: float
    """About how much of the recording will be transcribed."""
    time_words: Callable[[Segment, Window, str | None], Awaitable[Segment]]
    """Gives a segment of a window its words' times, in a language."""


WindowEvent = TextDelta | Segment | PassEnd
WindowEvents = AsyncGenerator[WindowEvent, None]
# Turns a window of one recording into words and segments, with the model's own speaker
# ids. As many windows run at once as the plan allows, ahead of their reader.
Decode = Callable[[Window], WindowEvents]


class SegmentSource(ABC):
    """What the recordings of one engine share."""

    uses_predictions = False
    names_speakers = True
    stock_formats: Collection[str] = ()
    """The response formats that vLLM's own handler gives for the model. A plain
    request for one of them goes to that handler."""
    stock_takes_hotwords = False

    def __init__(self, limits: AudioLimits) -> None:
        self.limits = limits
        self._asked_window_s = envs.VLLM_TRANSCRIPTION_WINDOW_S
        if not (self._asked_window_s == 0 or self._asked_window_s >= MIN_WINDOW_S):
            raise ValueError(
                f"VLLM_TRANSCRIPTION_WINDOW_S must be 0, or at least {MIN_WINDOW_S}."
            )

    @abstractmethod
    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        """The longest recording that the model takes without a cut."""

    @abstractmethod
    def parallel_windows(self, window_s: float) -> int:
        """How many windows of one recording may be decoded at once."""

    @abstractmethod
    def capacity(self) -> tuple[float, int]:
        """The seconds and the windows that this server can have in its engine."""

    @abstractmethod
    async def open(self, task: RecordingTask) -> Decode:
        """Get ready for a recording. Refuses a request that cannot be served."""

    def default_window_s(self, one_pass_s: float) -> float:
        """How long the windows are of a recording that does not fit one pass."""
        return min(_WINDOW_S, _WINDOW_SHARE * one_pass_s)

    def plan(self, options: TranscriptionOptions) -> WindowPlan:
        """How a recording will be cut."""
        one_pass_s = self.longest_pass_s(options)
        if (options.window_seconds or 0) > one_pass_s:
            raise VLLMValidationError(
                f"window_seconds is {options.window_seconds:g}, and this server "
                f"takes {math.floor(one_pass_s)} s in one pass.",
                parameter="window_seconds",
            )
        window_s = self.default_window_s(one_pass_s)
        if asked_s := options.window_seconds or self._asked_window_s:
            one_pass_s = window_s = min(asked_s, one_pass_s)
        return WindowPlan(one_pass_s, window_s, self.parallel_windows(window_s))
