# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Groups a session's words and segments into OpenAI's items."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from vllm.multimodal.media.audio_stream import AudioWarning

from ...segments.live import Pause, Words
from ...segments.transcript.gaps import gap_of, join_gaps
from ...segments.transcript.result import segment_separator
from ...segments.transcript.segment import Segment
from .events import (
    COMPLETED,
    DELTA,
    SEGMENT,
    Event,
    make_event,
    new_item_id,
    warning_event,
)

# About two hours of English. In any script it fits a client's usual 1 MiB message.
MAX_ITEM_CHARACTERS = 100_000


class TokenCounts(Protocol):
    @property
    def prompt_tokens(self) -> int: ...

    @property
    def completion_tokens(self) -> int: ...


@dataclass
class _Item:
    id: str = field(default_factory=new_item_id)
    text: str = ""
    speaker: str | None = None
    last_segment: Segment | None = None
    is_speaking: bool = False
    """Whether `speech_started` was sent for it."""


class ItemWriter:
    """Yields the events of one item after another. It does no I/O."""

    def __init__(self, tokens: TokenCounts) -> None:
        self.detects_turns = True
        # vLLM's own clients stop at the first completion, so theirs are cut instead.
        self.completes_long_items = True
        self._tokens = tokens
        self._reported_tokens = (0, 0)
        self._item = _Item()
        self._previous_item_id: str | None = None
        self._num_segments = 0
        self._has_open_segment = False
        self._waiting_gaps: list[Segment] = []

    @property
    def has_text(self) -> bool:
        return self._item.speaker is not None

    def write(
        self, results: Iterable[Words | Segment | Pause | AudioWarning]
    ) -> Iterator[Event]:
        for result in results:
            if isinstance(result, AudioWarning):
                yield warning_event(result)
                if gap := gap_of(result):
                    self._waiting_gaps.append(gap)
            elif isinstance(result, Segment):
                yield self._write_segment(result)
            elif isinstance(result, Pause):
                if self.detects_turns and self.has_text:
                    yield from self.complete()
            elif result.speaker is not None:
                # A sound is only a segment: an agent would answer "[Noise]".
                yield from self._write_words(result)
            if not self._has_open_segment:
                # Like a sound, a gap is only a segment. It does not divide another.
                gaps, self._waiting_gaps = join_gaps(self._waiting_gaps), []
                yield from map(self._write_segment, gaps)

    def complete(self) -> Iterator[Event]:
        item = self._item
        yield from self.discard()
        yield make_event(
            "input_audio_buffer.committed",
            item_id=item.id,
            previous_item_id=self._previous_item_id,
        )
        self._previous_item_id = item.id

        totals = (self._tokens.prompt_tokens, self._tokens.completion_tokens)
        prompt, answer = (a - b for a, b in zip(totals, self._reported_tokens))
        self._reported_tokens = totals
        yield make_event(
            COMPLETED,
            item_id=item.id,
            content_index=0,
            transcript=item.text,
            usage={
                "type": "tokens",
                "input_tokens": prompt,
                "output_tokens": answer,
                "total_tokens": prompt + answer,
            },
        )

    def discard(self) -> Iterator[Event]:
        """Leave the item, whose last segment has closed, and start the next."""
        item, self._item = self._item, _Item()
        if item.is_speaking:
            assert item.last_segment is not None
            yield make_event(
                "input_audio_buffer.speech_stopped",
                item_id=item.id,
                audio_end_ms=round(item.last_segment.end * 1000),
            )

    def _write_words(self, words: Words) -> Iterator[Event]:
        text = words.text
        if not self._has_open_segment:
            yield from self._end_item_before(words)
            if self._item.last_segment is not None:
                before = self._item.last_segment.text
                text = segment_separator(before, text) + text
        self._has_open_segment = True

        item = self._item
        if self.detects_turns and not item.is_speaking:
            item.is_speaking = True
            yield make_event(
                "input_audio_buffer.speech_started",
                item_id=item.id,
                audio_start_ms=round(words.start * 1000),
            )
        item.text += text
        item.speaker = words.speaker
        yield make_event(
            DELTA,
            item_id=item.id,
            content_index=0,
            delta=text,
            speaker=words.speaker,
            start=round(words.start, 3),
        )

    def _end_item_before(self, words: Words) -> Iterator[Event]:
        item = self._item
        is_long = len(item.text) >= MAX_ITEM_CHARACTERS
        is_new_turn = self.detects_turns and item.speaker not in (None, words.speaker)
        if is_new_turn or (is_long and self.completes_long_items):
            yield from self.complete()
        elif is_long:
            item.text = ""
            message = (
                "The utterance is too long to repeat: transcription.done will hold "
                "only the text from here on. The deltas hold all of it."
            )
            yield warning_event(AudioWarning("text_truncated", message, words.start))

    def _write_segment(self, segment: Segment) -> Event:
        if segment.speaker is not None:
            self._item.last_segment = segment
        self._has_open_segment = False
        self._num_segments += 1
        return make_event(
            SEGMENT,
            item_id=self._item.id,
            content_index=0,
            id=f"seg_{self._num_segments - 1}",
            speaker=segment.speaker or "",
            start=round(segment.start, 3),
            end=round(segment.end, 3),
            text=segment.text,
        )
