# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface of a parser, which turns a model's output into words and segments."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ..transcript.segment import Segment


@dataclass(frozen=True, slots=True)
class Word:
    """The next word of the open segment, with the white space before it."""

    text: str
    offset: int
    """How many characters of the model's output it took to get here."""
    segment_seconds: float
    """How long the model says that the segment lasts."""


@dataclass(slots=True)
class ParseReport:
    """What a `SegmentParser` has found, besides words and segments."""

    ended: bool = False
    """The model has gone on past the audio's end, so no more output is of use."""
    dropped_segments: int = 0
    """How many spoken segments were dropped as past the audio's end."""
    first_dropped_text: str = ""
    """The first of them, which tells whether the model got there by looping."""
    unreadable_offsets: list[int] = field(default_factory=list)
    """Where the output has text that may be speech, and is in no segment."""
    lost_text: bool = False
    """The output has reached its end, and has unreadable text."""
    cut_off: Segment | None = None
    """After `finish`, the last segment if the output stopped inside its text."""

    @property
    def has_unreadable_text(self) -> bool:
        return bool(self.unreadable_offsets)


class SegmentParser(ABC):
    """Reads a model's output. The events don't depend on how it is cut up.

    Segments have text, start in order, and lie within the audio. A segment's text
    is that of the words since the last segment.
    """

    def __init__(self) -> None:
        self.complete = False
        """Whether the output has reached its proper end, with no words lost."""
        self.report = ParseReport()

    @abstractmethod
    def feed(self, text: str) -> list[Word | Segment]:
        """Read more output."""

    def stop(self) -> list[Word | Segment]:
        """The model has ended its answer by itself. `finish` is still to come."""
        return []

    @abstractmethod
    def finish(self) -> list[Word | Segment]:
        """Close whatever is open: there is no more output."""
