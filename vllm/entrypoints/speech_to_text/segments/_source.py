# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface between a transcription and the model that gives its segments.

`passes` implements it for models that answer once they have heard a whole window,
and `live` for models that write as they listen. `_selection` picks one of them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field

from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.sampling_params import SamplingParams

from ._budget import TokenBudget
from ._engine import Engine
from ._speakers import SpeakerIds
from .transcript import TextDelta
from .transcript.result import TranscriptionResult
from .transcript.windows import Window
from .transcript.words import _CONTROL

MIN_WINDOW_S = 5
_WINDOW_S = 300
# A default window takes this much of a pass, which leaves room for dense speech.
_WINDOW_SHARE = 0.5
# About five hours of a saved transcript with its words.
_MAX_PREDICTION_CHARACTERS = 8_000_000

# What a warning says, by its code.
MESSAGES = {
    "loop": "The model kept repeating itself here, so some speech may be missing.",
    "broken_off": "The model's answer broke off here, so some speech may be missing.",
    "max_completion_tokens": "max_completion_tokens ran out before this was done.",
    "unreadable_text": "Some of what the model wrote here could not be read.",
    "past_the_end": "The model wrote segments past the audio here. They were dropped.",
}


@dataclass(frozen=True)
class TranscriptionOptions:
    """What is asked of one transcription, whichever way it is asked."""

    sampling_params: SamplingParams
    """Its `max_tokens` bounds the whole transcript, unless it is `None`."""
    prompt: str = ""
    hotwords: str = ""
    language: str | None = None
    window_seconds: float | None = None
    known_speakers: dict[str, bytes] = field(default_factory=dict)
    """A short audio file for each name."""
    multichannel: bool = False
    audio_track: int | None = None
    link_speakers: bool = True
    """Off where the answer shows no speakers."""
    time_words: bool = False
    max_speakers: int | None = None
    start: float = 0
    end: float | None = None
    """Only the seconds from `start` to `end` are transcribed."""
    logprobs: bool = False
    prediction: str | TranscriptionResult | None = None
    """An earlier transcript of the recording. It changes only the speed."""

    def __post_init__(self) -> None:
        for name, is_valid, rule in (
            (
                "max_speakers",
                self.max_speakers is None or 0 < self.max_speakers <= 100,
                "from 1 to 100",
            ),
            ("start", 0 <= self.start < math.inf, "at least 0"),
            ("end", self.end is None or self.end > self.start, "after start"),
            (
                "prediction",
                not isinstance(self.prediction, str)
                or len(self.prediction) <= _MAX_PREDICTION_CHARACTERS,
                f"at most {_MAX_PREDICTION_CHARACTERS} characters long",
            ),
            (
                "known_speaker_names",
                not any(map(_CONTROL.search, self.known_speakers)),
                "free of control characters",
            ),
        ):
            if not is_valid:
                raise VLLMValidationError(f"{name} must be {rule}.", parameter=name)


@dataclass(frozen=True)
class WindowPlan:
    one_pass_s: float
    """A recording of up to this length is not cut."""
    window_s: float
    parallel_windows: int


@dataclass(frozen=True)
class Job:
    """One recording's request, and what all of its windows share."""

    engine: Engine
    options: TranscriptionOptions
    plan: WindowPlan
    result: TranscriptionResult
    """Gets the warnings and the token counts."""
    budget: TokenBudget | None
    references: dict[str, Window]
    """The audio of each known speaker."""
    speaker_ids: SpeakerIds
    _seconds: float = 0
    """About how much of the recording will be transcribed."""


class PassEnd:
    """The speaker ids after this have nothing to do with those before it."""


WindowEvent = TextDelta | Segment | PassEnd
WindowEvents = AsyncGenerator[WindowEvent, None]


class RecordingDecoder(ABC):
    """Turns the windows of one recording into words and segments."""

    @abstractmethod
    def decode(self, window: Window) -> WindowEvents:
        """Ask the model. Speakers have the model's own ids.

        As many windows run at once as the plan allows, ahead of their reader.
        """

    @abstractmethod
    def name_speakers(
        self, events: AsyncIterator[WindowEvent], window: Window
    ) -> AsyncIterator[WindowEvent]:
        """Give speakers the recording's ids. A channel's windows come in order."""


class SegmentSource(ABC):
    """What the recordings of one engine share.

    It is made from the engine's `VllmConfig`, and its `EngineClient` in a server.
    """

    _uses_predictions = False

    def __init__(self, limits: AudioLimits) -> None:
        self.limits = limits
        self._default_window_s = envs.VLLM_TRANSCRIPTION_WINDOW_S
        if not (self._default_window_s == 0 or self._default_window_s >= MIN_WINDOW_S):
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
    def _capacity(self) -> tuple[float, int]:
        """The seconds and the windows that this server can have in its engine."""

    @abstractmethod
    async def open(self, job: Job) -> RecordingDecoder:
        """Get ready for a recording. Refuses a request that cannot be served."""

    def plan(self, options: TranscriptionOptions) -> WindowPlan:
        """How a recording will be cut."""
        one_pass_s = self.longest_pass_s(options)
        if (options.window_seconds or 0) > one_pass_s:
            raise VLLMValidationError(
                f"window_seconds is {options.window_seconds:g}, and this server "
                f"takes {math.floor(one_pass_s)} s in one pass.",
                parameter="window_seconds",
            )
        window_s = min(_WINDOW_S, _WINDOW_SHARE * one_pass_s)
        if asked_s := options.window_seconds or self._default_window_s:
            one_pass_s = window_s = min(asked_s, one_pass_s)
        return WindowPlan(one_pass_s, window_s, self.parallel_windows(window_s))
