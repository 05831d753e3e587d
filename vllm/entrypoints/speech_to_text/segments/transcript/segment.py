# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The parts of a transcript: segments, their words, and their tokens."""

from dataclasses import dataclass, field
from typing import Any, Literal

import regex as re

FinishReason = Literal["stop", "length", "repetition"]

# The text of a gap. A subtitle may have broken it into lines.
GAP_TEXT = re.compile(
    r"\[Not\s+transcribed\s+\d+:\d\d:\d\d\s+to\s+(?:\d+:\d\d:\d\d|the\s+end)\]"
)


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
    own_fields: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """What a user has added to the word in a saved transcript."""

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


@dataclass(frozen=True, slots=True)
class ScoredToken:
    """The part of a transcript that one token wrote, and how sure the model was."""

    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of speech by one speaker. Its times are in seconds."""

    start: float
    end: float
    speaker: str | None
    """`None` if nobody is named, as for music."""
    text: str
    offset: int = 0
    """How many characters of the model's output it took to get here."""
    channel: int | None = None
    """Set when each channel is transcribed alone."""
    words: tuple[TimedWord, ...] = ()
    """Empty until the words are timed. Joined, their texts are `text`."""
    tokens: tuple[ScoredToken, ...] = field(default=(), compare=False)
    """Empty unless logprobs were asked for. Joined, their texts are `text`."""
    own_fields: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """What a user has added to the segment in a saved transcript."""

    @property
    def is_gap(self) -> bool:
        """Whether it stands in for a stretch that was not transcribed."""
        return bool(GAP_TEXT.fullmatch(self.text))


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More text of the segment that is being written."""

    text: str
    segment_index: int
    tokens: tuple[ScoredToken, ...] = field(default=(), compare=False)
    """Empty unless logprobs were asked for. Joined, their texts are `text`."""
    offset: int = field(default=0, compare=False, repr=False)
    """Where the text ends in the model's output."""
