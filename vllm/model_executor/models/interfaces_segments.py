# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface of speech models that write their transcript as timed segments."""

import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

from .interfaces import DiarizedTranscriptionSegment

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.multimodal.media.audio_limits import AudioLimits


@dataclass(frozen=True, slots=True)
class Word:
    """The next word of the open segment, with the white space before it."""

    text: str
    offset: int
    """How many characters of the model's output it took to get here."""
    segment_seconds: float
    """How long the model says that the segment lasts."""


@dataclass(frozen=True, slots=True)
class TimedWord:
    """A word of a segment, with the white space before it, and its times."""

    text: str
    start: float
    end: float
    estimated: bool = True
    """Whether the times are estimated, and do not come from an aligner."""
    probability: float | None = None
    """The mean probability of the word's tokens, if logprobs were asked for."""


@dataclass(frozen=True, slots=True)
class ScoredToken:
    """The part of a transcript that one token wrote, and how sure the model was."""

    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class Segment(DiarizedTranscriptionSegment):
    """A closed segment. Its text is that of the words since the last one."""

    speaker: str | None  # type: ignore[assignment]
    """`None` for what is not speech, such as music."""
    offset: int = 0
    """How many characters of the model's output it took to get here."""
    channel: int | None = None
    """Set when each channel is transcribed alone."""
    words: tuple[TimedWord, ...] = ()
    """Empty until the words are timed. Joined, their texts are `text`."""
    tokens: tuple[ScoredToken, ...] = field(default=(), compare=False)
    """Empty unless logprobs were asked for. Joined, their texts are `text`."""


@dataclass(slots=True)
class ParseReport:
    """What a `SegmentParser` has found, besides words and segments."""

    ended: bool = False
    """The model has gone on past the audio's end, so no more output is of use."""
    dropped_segments: int = 0
    """How many spoken segments were dropped as past the audio's end."""
    first_dropped_text: str = ""
    """The first of them, which tells whether the model got there by looping."""
    has_unreadable_text: bool = False
    """Some of the output may be speech, and is in no segment."""
    lost_text: bool = False
    """The output has reached its end, and has unreadable text."""
    cut_off: Segment | None = None
    """After `finish`, the last segment if the output stopped inside its text."""


class SegmentParser(Protocol):
    """Reads a model's output. The events don't depend on how it is cut up.

    Segments have text, start in order, and lie within the recording. A parser
    may also keep a `ParseReport` up to date, in an attribute named `report`.
    """

    complete: bool
    """Whether the output has reached its proper end, with no words lost."""

    def feed(self, text: str) -> list[Word | Segment]: ...

    def finish(self) -> list[Word | Segment]:
        """Close whatever is open: there is no more output."""
        ...


@runtime_checkable
class SupportsSegmentTranscription(Protocol):
    """Gives a model every transcription format, streams, and recovery from loops.

    The model also implements `SupportsTranscription`, and returns a
    `TokensPrompt` from its `get_generation_prompt`.
    """

    @classmethod
    def get_segment_parser(cls, duration_s: float) -> SegmentParser: ...

    @classmethod
    def get_audio_limits(cls, model_config: "ModelConfig") -> "AudioLimits": ...


@runtime_checkable
class SupportsWindowedTranscription(Protocol):
    """Adds recordings of any length, and known speakers, to such a model.

    The server writes the start of an answer, and the model goes on from there.
    The model also implements `get_num_audio_tokens`. Its class attribute
    `speaker_ids` lists the ids that it writes as one token each, in the order in
    which it gives them out. Without that attribute, they are the ten digits.
    Its `speaker_label` is the text with which it names a speaker, with `{}` for the
    id. With that attribute, the server can keep it from using an id.
    """

    transcript_tokens_per_second: ClassVar[float]
    """What the answer takes for ordinary speech."""

    @classmethod
    def get_answer_until_speaker(
        cls, segments: Sequence[Segment], start: float, end: float
    ) -> str:
        """`segments`, and one more up to the token that is its speaker's id."""
        ...

    @classmethod
    def get_answer_into_text(cls, segment: Segment) -> str:
        """A first segment, left open after its text."""
        ...


def _get_speaker_ids(model: object) -> Sequence[str]:
    return getattr(model, "speaker_ids", string.digits)
