# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads VibeVoice-ASR's answer as it is written, whole, cut off or malformed.

The answer is `[{"Start":0,"End":7.56,"Speaker":0,"Content":"..."}, ...]`. A JSON
parser would give nothing until its end, and nothing at all after one fault.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import regex as re

from ...decoding.parser import SegmentParser, Word
from ...transcript.segment import Segment
from .timeline import ClaimedTimes, SegmentTimeline

# Fine-tunes may use the longer names that the prompt has.
_KEYS = {
    "start": "start",
    "start time": "start",
    "end": "end",
    "end time": "end",
    "speaker": "speaker",
    "speaker id": "speaker",
    "content": "text",
    "text": "text",
    "language": "language",
}
_KEY = re.compile(r'"([^"{}]{1,32})"\s{0,32}:\s{0,32}(?=\S)')
_VALUE = re.compile(r'"([^"{}]{0,64})"|(?!")([^"{},]{0,64})(?=["{},])')
# A bare value that cannot be speech.
_LITERAL = re.compile(r"[-+.\deE]*|true|false|null|None|\[")
# The opening quote may be missing.
_START_OF_TEXT = re.compile(r'"|(?=\p{L}[^,}]{4})')
# The model leaves some quotes in speech bare, so what follows one decides.
_END_OF_TEXT = re.compile(
    r"""
    "\s{0,32} (?: \} | ,\s{0,32} (?:
        \{"Start
        | "[\w\ ]{1,32}" \s{0,32}:\s{0,32}
          (?: (?: "[^"{}]{0,64}" | [-+.:\deE]{1,32} | true | false | null )
              \s{0,32}[,}]
            | [\[{] )
        | "(?:Start|End|Speaker|Content|Text|content|text)" \s{0,32}:
    ))
    | \}\s{0,32},\s{0,32}\{\s{0,32}"Start  # The closing quote is missing.
    | "(?:End|Speaker)":\d  # The next segment has run into this one.
    """,
    re.VERBOSE,
)
_PAIR = re.compile(r"\\u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}")
_ESCAPE = re.compile(r'\\(?:u\p{AHex}{4}|["\\/bfnrt])')
# What a chat model may write around its answer.
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,32}\|>")
_PREAMBLE = re.compile(r"<\|\w{1,32}\|>|assistant(?=\n|\s?[\[{`])|```json")
_FIRST_BRACE = re.compile(r'\{(?=\s{0,32}\}|[^"{}]{0,32}")')
# Scripts without spaces go by the character.
_WHOLE_WORD = re.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
    r"|[。、，！？]"
)
_UNPRINTABLE = re.compile(r"(?![\t\n])[\p{Cc}\p{Cs}]")
_SPOKEN = re.compile(r"[\p{L}\p{N}]")
# Such as `[Music]`.
_ONLY_TAGS = re.compile(r"(?:\[[\p{L} _/&,-]{1,32}\][\s.,]*)+")
# What the model writes where it has no speaker's id.
_NO_SPEAKER = re.compile(
    r"\W*(?:n/?a|null|nil|none|nan|unknown|undefined|false)?\W*|-1", re.IGNORECASE
)
# A segment past the recording's end that grows this long will never close.
_MAX_WITHHELD_WORDS = 1000


class _NeedMore(Exception):
    """The output so far ends in something that may be either syntax or speech."""


def _seconds(value: str | None) -> float | None:
    """From `75.5` or `1:15.5`."""
    try:
        parts = [float(part) for part in (value or "").split(":")[-3:]]
    except ValueError:
        return None
    seconds = sum(part * 60**i for i, part in enumerate(reversed(parts)))
    return seconds if math.isfinite(seconds) else None


@dataclass
class _Draft:
    """A segment that has been read in part or whole, and not yet returned."""

    fields: dict[str, str] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    has_content: bool = False
    seconds: float = 0.0
    is_past_end: bool = False
    """If so its words are withheld, as it will probably be dropped."""

    @property
    def times(self) -> ClaimedTimes:
        return ClaimedTimes(*(_seconds(self.fields.get(k)) for k in ("start", "end")))

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)


class VibeVoiceAsrSegmentParser(SegmentParser):
    def __init__(self, duration_s: float) -> None:
        super().__init__()
        self._duration = duration_s
        self._timeline = SegmentTimeline(duration_s)
        self._events: list[Word | Segment] = []
        self._step: Callable[[], None] = self._before_segments
        self._list_is_closed = False
        # Output that has been read is let go, so that a token's cost stays flat.
        self._buffer = ""
        self._buffer_offset = self._at = 0
        # What came before the first segment, or None once that has begun.
        self._lead_in: list[str] | None = []
        self._lead_in_has_words = False
        self._draft = _Draft()
        # A closed segment whose times wait for those of the next one.
        self._suspect: _Draft | None = None
        self._key: str | None = None
        self._space = ""
        self._word: list[str] = []
        self._word_end = 0

    def feed(self, text: str) -> list[Word | Segment]:
        self._buffer = self._buffer[self._at :] + text
        self._buffer_offset += self._at
        self._at = 0
        try:
            while self._at < len(self._buffer):
                self._step()
        except _NeedMore:
            pass
        return self._take_events()

    def finish(self) -> list[Word | Segment]:
        if self._lead_in is not None:
            self._read_plain_answer()
        elif self._step == self._between_segments:
            self._skip(self._buffer[self._at :])
        self._end_word()
        is_cut_off = self._step == self._in_text and bool(self._draft.words)
        is_dropped = self._draft.is_past_end
        self._settle_suspect()
        self._close_segment(is_whole=False)
        self._settle_suspect()
        if is_cut_off and not is_dropped:
            assert isinstance(self._events[-1], Segment)
            self.report.cut_off = self._events[-1]
        return self._take_events()

    def _take_events(self) -> list[Word | Segment]:
        """Bring the public attributes up to date, and hand over the events."""
        reached_end = self._list_is_closed or self.report.ended
        self.report.lost_text = reached_end and self.report.has_unreadable_text
        self.complete = reached_end and not self.report.has_unreadable_text
        events, self._events = self._events, []
        return events

    # The syntax. Each step reads a little, and may choose another step.

    @property
    def _offset(self) -> int:
        return self._buffer_offset + self._at

    def _peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._buffer, self._at, partial=True)
        if match and match.partial:
            # If there is no more, this is syntax that was cut off, and not speech.
            raise _NeedMore
        return match

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self._at = match.end()
        return match

    def _next_char(self) -> str:
        self._at += 1
        return self._buffer[self._at - 1]

    def _skip(self, text: str) -> None:
        """Pass over text that belongs to no segment, and note if it has words."""
        if not self.report.ended and _SPOKEN.search(text):
            self.report.unreadable_offsets.append(self._offset)

    def _before_segments(self) -> None:
        assert self._lead_in is not None
        if self._take(_FIRST_BRACE):
            self._skip("".join(self._lead_in))
            self._lead_in = None
            self._list_is_closed = False
            self._step = self._in_segment
        elif self._lead_in_has_words or not self._take(_PREAMBLE):
            char = self._next_char()
            self._lead_in.append(char)
            self._lead_in_has_words |= char.isalnum()
            self._list_is_closed = not self._lead_in_has_words and (
                self._list_is_closed or char == "]"
            )

    def _between_segments(self) -> None:
        if self._take(_SPECIAL_TOKEN):
            return
        char = self._next_char()
        if char == "]":
            self._list_is_closed = True
            self._settle_suspect()
        elif char == "{":
            self._list_is_closed = False
            self._step = self._in_segment
        else:
            self._skip(char)

    def _in_segment(self) -> None:
        if key := self._take(_KEY):
            self._key = _KEYS.get(key[1].strip().lower().replace("_", " "))
            if self._key == "start" and "start" in self._draft.fields:
                self._close_segment()
            self._step = self._in_value
        elif (char := self._next_char()) in "{}":
            self._close_segment()
            if char == "}":
                self._step = self._between_segments
        else:
            self._skip(char)

    def _in_value(self) -> None:
        if self._key == "text" and self._take(_START_OF_TEXT):
            self._begin_text()
            self._step = self._in_text
            return
        if match := self._take(_VALUE):
            is_bare = match[1] is None
            value = (match[1] or match[2] or "").strip()
            if self._key is None or self._key == "text":
                if not (is_bare and _LITERAL.fullmatch(value)):
                    self._skip(value)
                self._draft.has_content |= self._key == "text"
            else:
                if (is_bare and " " in value) or self._key in self._draft.fields:
                    self._skip(value)
                self._draft.fields.setdefault(self._key, value)
        self._step = self._in_segment

    def _in_text(self) -> None:
        char = self._buffer[self._at]
        if char in '"}' and self._peek(_END_OF_TEXT):
            self._at += char == '"'
            self._end_word()
            self._step = self._in_segment
        elif char == "\\" and (escape := self._take(_PAIR) or self._take(_ESCAPE)):
            self._add(json.loads(f'"{escape[0]}"'))
        else:
            self._add(self._next_char())

    def _read_plain_answer(self) -> None:
        """An answer with words and no segments is one segment."""
        assert self._lead_in is not None
        unread = self._buffer[self._at :]
        if unread.startswith("{") and not self._lead_in_has_words:
            return
        text = "".join(self._lead_in) + unread
        self._lead_in.clear()
        if not _SPOKEN.search(text):
            return
        self._at = len(self._buffer)
        self._list_is_closed = bool(_ONLY_TAGS.fullmatch(text.strip()))
        self._draft.fields["end"] = str(self._duration)
        self._begin_text()
        for char in text:
            self._add(char)

    # Words and segments.

    def _begin_text(self) -> None:
        draft = self._draft
        if draft.has_content:
            self._add(" ")
            return
        self._settle_suspect()
        draft.has_content = True
        draft.seconds = self._timeline.seconds_for(draft.times)
        draft.is_past_end = self.report.ended or self._timeline.is_past_end(draft.times)

    def _add(self, char: str) -> None:
        if not char.isprintable():
            char = _UNPRINTABLE.sub(" ", char)
        if char.isspace():
            self._end_word()
            self._space += char if self._draft.words else ""
            return
        self._word.append(char)
        self._word_end = self._offset
        if not char.isascii() and _WHOLE_WORD.match(char):
            self._end_word()

    def _end_word(self) -> None:
        if not self._word:
            return
        draft = self._draft
        word = Word(self._space + "".join(self._word), self._word_end, draft.seconds)
        self._space, self._word = "", []
        draft.words.append(word)
        if not draft.is_past_end:
            self._events.append(word)
        elif len(draft.words) > _MAX_WITHHELD_WORDS:
            self.report.ended = True

    def _close_segment(self, is_whole: bool = True) -> None:
        self._end_word()
        draft, self._draft, self._space = self._draft, _Draft(), ""
        if not draft.words:
            is_lost = is_whole and draft.fields and not draft.has_content
            if is_lost and not self.report.ended:
                self.report.unreadable_offsets.append(self._offset)
        elif self.report.ended:
            self._drop(draft)
        elif draft.is_past_end or self._timeline.is_suspect(draft.times):
            self._suspect = draft
        else:
            self._emit(draft, ClaimedTimes())

    def _settle_suspect(self) -> None:
        """Return or drop the waiting segment, by the times of the open one."""
        suspect, self._suspect = self._suspect, None
        if suspect is None:
            return
        following = self._draft.times
        if suspect.is_past_end:
            if following.start is None or self._timeline.is_past_end(following):
                self.report.ended = following.start is not None
                self._drop(suspect)
                return
            # It took the output up to here to know that these words are real.
            self._events += [replace(w, offset=self._offset) for w in suspect.words]
        self._emit(suspect, following)

    def _drop(self, draft: _Draft) -> None:
        if not _ONLY_TAGS.fullmatch(text := draft.text):
            self.report.dropped_segments += 1
            self.report.first_dropped_text = self.report.first_dropped_text or text

    def _emit(self, draft: _Draft, following: ClaimedTimes) -> None:
        text, speaker = draft.text, draft.fields.get("speaker")
        if _NO_SPEAKER.fullmatch(speaker or "") or _ONLY_TAGS.fullmatch(text):
            speaker = None
        start, end = self._timeline.place(draft.times, following)
        self._events.append(Segment(start, end, speaker, text, self._offset))
