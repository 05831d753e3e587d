# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads VibeVoice-ASR's answer as it is written, whole, cut off or malformed.

The answer is `[{"Start":0,"End":7.56,"Speaker":0,"Content":"..."}, ...]`. A JSON
parser would give nothing until its end, and nothing at all after one fault.
"""

import json
import math
from collections.abc import Callable

import regex as re

from .interfaces_segments import Segment, Word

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
}
_KEY = re.compile(r'"([^"{}]{1,32})"\s{0,32}:\s{0,32}(?=\S)')
_VALUE = re.compile(r'"([^"{}]{0,64})"|(?!")([^"{},]{0,64})(?=["{},])')
# The model leaves some quotes in speech bare, so what follows one decides.
_END_OF_TEXT = re.compile(r'"\s{0,32}(?:\}|,\s{0,32}(?:"[\w ]{1,32}"\s{0,32}:|\{?"Start))')
_PAIR = re.compile(r"\\u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}")
_ESCAPE = re.compile(r'\\(?:u\p{AHex}{4}|["\\/bfnrt])')
# Scripts without spaces go by the character.
_WHOLE_WORD = re.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
_UNPRINTABLE = re.compile(r"(?![\t\n])[\p{Cc}\p{Cs}]")


class _NeedMore(Exception):
    """What comes next decides what this is."""


def _seconds(value: str | None) -> float | None:
    """From `75.5` or `1:15.5`."""
    try:
        parts = [float(part) for part in (value or "").split(":")[-3:]]
    except ValueError:
        return None
    seconds = sum(part * 60**i for i, part in enumerate(reversed(parts)))
    return seconds if math.isfinite(seconds) else None


class VibeVoiceAsrSegmentParser:
    def __init__(self, duration_s: float) -> None:
        self.complete = False
        self._duration = duration_s
        self._output = ""
        self._at = 0
        self._step: Callable[[], None] = self._between_segments
        self._events: list[Word | Segment] = []
        self._last = Segment(0.0, 0.0, None, "")
        self._is_json = False
        # The open segment.
        self._key: str | None = None
        self._fields: dict[str | None, str] = {}
        self._words: list[str] = []
        self._space = self._word = ""
        self._word_end = 0

    def feed(self, text: str) -> list[Word | Segment]:
        self._output += text
        try:
            while self._at < len(self._output):
                self._step()
        except _NeedMore:
            pass
        return self._drain()

    def _drain(self) -> list[Word | Segment]:
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Word | Segment]:
        if not self._is_json:
            # An answer in plain words is one segment.
            self._fields["end"] = str(self._duration)
            for char in self._output:
                self._add(char)
        self._close()
        return self._drain()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._output, self._at, partial=True)
        if match and match.partial:
            # If there is no more, this is syntax that was cut off, and not speech.
            raise _NeedMore
        if match:
            self._at = match.end()
        return match

    def _next_char(self) -> str:
        self._at += 1
        return self._output[self._at - 1]

    def _between_segments(self) -> None:
        char = self._next_char()
        self._is_json |= char in "[{"
        if char == "]":
            self.complete = True
        elif char == "{":
            self.complete = False
            self._step = self._in_segment

    def _in_segment(self) -> None:
        if key := self._take(_KEY):
            self._key = _KEYS.get(key[1].strip().lower().replace("_", " "))
            if self._key == "start" and "start" in self._fields:
                self._close()
            self._step = self._in_value
        elif (char := self._next_char()) in "{}":
            self._close()
            if char == "}":
                self._step = self._between_segments

    def _in_value(self) -> None:
        if self._key == "text" and self._output[self._at] == '"':
            self._at += 1
            self._add(" ")
            self._step = self._in_text
            return
        if value := self._take(_VALUE):
            self._fields[self._key] = (value[1] or value[2] or "").strip()
        self._step = self._in_segment

    def _in_text(self) -> None:
        start = self._at
        if self._take(_END_OF_TEXT):
            self._at = start + 1
            self._end_word()
            self._step = self._in_segment
        elif escape := self._take(_PAIR) or self._take(_ESCAPE):
            self._add(json.loads(f'"{escape[0]}"'))
        else:
            self._add(self._next_char())

    def _add(self, char: str) -> None:
        char = _UNPRINTABLE.sub(" ", char)
        if char.isspace():
            self._end_word()
            self._space += char if self._words else ""
            return
        self._word += char
        self._word_end = self._at
        if _WHOLE_WORD.match(char):
            self._end_word()

    def _end_word(self) -> None:
        if self._word:
            start, end = self._times()
            self._words.append(self._space + self._word)
            self._events.append(Word(self._words[-1], self._word_end, end - start))
            self._space = self._word = ""

    def _times(self) -> tuple[float, float]:
        start, end = (_seconds(self._fields.get(key)) for key in ("start", "end"))
        start = self._last.end if start is None else max(start, self._last.start)
        start = min(start, self._duration)
        return start, min(max(start, end or 0.0), self._duration)

    def _close(self) -> None:
        self._end_word()
        if self._words:
            speaker = self._fields.get("speaker")
            speaker = None if speaker in ("", "null", "None") else speaker
            text = "".join(self._words)
            self._last = Segment(*self._times(), speaker, text, self._at)
            self._events.append(self._last)
        self._fields, self._words, self._space = {}, [], ""
