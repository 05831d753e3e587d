# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The text and segments of one answer. They only grow, even if it is decoded again."""

from collections.abc import Callable
from io import StringIO

from ..transcript.segment import Segment, TextDelta
from .loops import LoopGuard
from .parser import ParseReport, SegmentParser, Word


class Answer:
    """Turns a model's output into text and segments that are final.

    It knows nothing of the engine or of HTTP. Streams send what it returns, and
    whole answers read `text` and `segments` at the end, so the two agree.
    """

    def __init__(
        self, make_parser: Callable[[], SegmentParser], separator: str = " "
    ) -> None:
        self.segments: list[Segment] = []
        self.good_length = 0
        """How much of `output` is behind the text and segments so far."""
        self._text = StringIO()
        self._make_parser = make_parser
        self._separator = separator
        self._restart()

    def _restart(self) -> None:
        self._output = StringIO()
        self._parser = self._make_parser()
        self._guard = LoopGuard()
        # How far this parser has come, which after a rewind trails the transcript.
        self._characters_read = self._segments_read = 0
        self._next_separator = ""

    @property
    def text(self) -> str:
        """The words so far. Each use copies them."""
        return self._text.getvalue()

    @property
    def output(self) -> str:
        """What the model has written. Each use copies it."""
        return self._output.getvalue()

    @property
    def looping(self) -> bool:
        return self._guard.looping

    @property
    def complete(self) -> bool:
        """Whether the answer reached its proper end, and no words were lost."""
        return self._parser.complete and not self.looping

    @property
    def _report(self) -> ParseReport:
        # What the parser read beyond the start of a loop does not count.
        return ParseReport() if self.looping else self._parser.report

    @property
    def ended(self) -> bool:
        """Whether the model has gone past the audio's end, so decoding can stop."""
        return self._report.ended

    @property
    def dropped_segments(self) -> int:
        """How many spoken segments were dropped as past the audio's end."""
        return self._report.dropped_segments

    @property
    def has_unreadable_text(self) -> bool:
        """Whether some of the output so far could not be read."""
        return self._report.has_unreadable_text

    @property
    def unreadable_offsets(self) -> list[int]:
        """Where in the output that text is."""
        return self._report.unreadable_offsets

    @property
    def lost_text(self) -> bool:
        """Whether the answer reached its end, but some of it could not be read."""
        return self._report.lost_text

    @property
    def cut_off(self) -> Segment | None:
        """After `finish`, the last segment if the output stopped inside its text."""
        return self._report.cut_off

    def feed(self, output: str) -> list[TextDelta | Segment]:
        """Read more output. Once `looping`, it must be rewound or finished."""
        self._output.write(output)
        return self._check(self._parser.feed(output))

    def stop(self) -> list[TextDelta | Segment]:
        """Note that the model has ended its answer. This may reveal a loop."""
        return self._check(self._parser.stop())

    def _check(self, events: list[Word | Segment]) -> list[TextDelta | Segment]:
        """Add the events that are no part of a loop."""
        if self.looping:
            return []
        good: list[Word | Segment] = []
        for event in events:
            good += self._guard.push(event)
            if self.looping:
                # A rewind cannot part events that came from the same output.
                good = [earlier for earlier in good if earlier.offset < event.offset]
                break
        if self.ended:
            self._guard.check_overrun(self._report.first_dropped_text)
        return self._append(good)

    def rewind(self, length: int) -> list[TextDelta | Segment]:
        """Forget the output after `length`, which is at least `good_length`."""
        kept = self.output[:length]
        self._restart()
        return self.feed(kept)

    def finish(self, looped: bool = False) -> list[TextDelta | Segment]:
        """Close the transcript: with all of the output, or with what came before
        a loop."""
        added = self.rewind(self.good_length) if looped else []
        return added + self._append(self._guard.flush() + self._parser.finish())

    def _append(self, events: list[Word | Segment]) -> list[TextDelta | Segment]:
        """Add what the transcript does not have yet, and return that."""
        added: list[TextDelta | Segment] = []
        for event in events:
            self.good_length = max(self.good_length, event.offset)
            if isinstance(event, Segment):
                self._segments_read += 1
                self._next_separator = self._separator
                if self._segments_read > len(self.segments):
                    self.segments.append(event)
                    added.append(event)
                continue
            text, self._next_separator = self._next_separator + event.text, ""
            already_sent = self._text.tell() - self._characters_read
            self._characters_read += len(text)
            if unsent := text[already_sent:]:
                self._text.write(unsent)
                added.append(TextDelta(unsent, self._segments_read, (), event.offset))
        return added
