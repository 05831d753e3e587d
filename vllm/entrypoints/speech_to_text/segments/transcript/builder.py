# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript that only ever grows, whatever is decoded again behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from vllm.model_executor.models.interfaces_segments import (
    Segment,
    SegmentParser,
    Word,
)

from .loops import LoopGuard

FinishReason = Literal["stop", "length", "repetition"]


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str
    segment_index: int


class Transcript:
    """Turns a model's output into text and segments that are final.

    It knows nothing of the engine or of HTTP. Streams send what it returns, and
    whole answers read `text` and `segments` at the end, so the two agree.
    """

    def __init__(
        self, make_parser: Callable[[], SegmentParser], separator: str = " "
    ) -> None:
        self.text = ""
        self.segments: list[Segment] = []
        self.good_length = 0
        """How much of `output` is behind the text and segments so far."""
        self._make_parser = make_parser
        self._separator = separator
        self._start()

    def _start(self) -> None:
        self.output = ""
        self._parser = self._make_parser()
        self._guard = LoopGuard()
        # How far this reading has come, which after a rewind trails the transcript.
        self._characters = self._closed = 0
        self._gap = ""

    @property
    def looping(self) -> bool:
        return self._guard.looping

    @property
    def complete(self) -> bool:
        return self._parser.complete

    def _accept(self, events: list[Word | Segment]) -> list[TextDelta | Segment]:
        news: list[TextDelta | Segment] = []
        for event in events:
            self.good_length = max(self.good_length, event.offset)
            if isinstance(event, Segment):
                self._closed += 1
                self._gap = self._separator
                if self._closed > len(self.segments):
                    self.segments.append(event)
                    news.append(event)
                continue
            text, self._gap = self._gap + event.text, ""
            known = len(self.text) - self._characters
            self._characters += len(text)
            if unsent := text[known:]:
                self.text += unsent
                news.append(TextDelta(unsent, self._closed))
        return news

    def feed(self, output: str) -> list[TextDelta | Segment]:
        """Read more output. Once `looping`, it must be rewound or finished."""
        self.output += output
        good: list[Word | Segment] = []
        for event in self._parser.feed(output):
            if not self.looping:
                good += self._guard.push(event)
        return self._accept(good)

    def rewind(self, length: int) -> list[TextDelta | Segment]:
        """Forget the output after `length`, which is at least `good_length`."""
        kept = self.output[:length]
        self._start()
        return self.feed(kept)

    def finish(self, looped: bool = False) -> list[TextDelta | Segment]:
        """Close the transcript: with all of the output, or with what came before
        a loop."""
        news = self.rewind(self.good_length) if looped else []
        return news + self._accept(self._guard.flush() + self._parser.finish())
