# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads VibeVoice-ASR's answer as it is written, whole, cut off or malformed.

The answer is `[{"Start":0,"End":7.56,"Speaker":0,"Content":"..."}, ...]`. A JSON
parser would give nothing until its end, and nothing at all after one fault.
"""

import json
from collections.abc import Iterator

import regex as re

from ..interfaces import DiarizedTranscriptionSegment

# vLLM's answers have no field that could say this, so a segment of its own does.
GAP = "[Transcript incomplete]"

_KEY = r'\s*"[\w ]+"\s*:\s*'
_BEFORE_SEGMENT = re.compile(rf"(?=\{{{_KEY})")
_START_OF_TEXT = re.compile(r'"Content"\s*:\s*"')
# The model leaves some quotes in speech bare, so what follows one decides.
_END_OF_TEXT = re.compile(
    rf'(?<!(?<!\\)\\(?:\\\\)*)"(?:\s*,{_KEY}(?:"[^"]*"|[^",}}]+))*\s*\}}(?=\s*[,\]])'
)
_NUMBER = re.compile(r'"(Start|End|Speaker)[\w ]*"\s*:\s*"?(\d+(?:\.\d+)?)["\s,}]')
_ESCAPES = re.compile(r'((?:\\u\p{AHex}{4}|\\["\\/bfnrt])+)|\\(?:u\p{AHex}*)?$')
_SOUND = re.compile(r"\[[^\]]*\]")


def _unescape(text: str) -> str:
    """An escape that is cut off is dropped, as is half of a surrogate pair."""
    text = _ESCAPES.sub(lambda match: json.loads(f'"{match[1] or ""}"'), text)
    return text.encode(errors="ignore").decode()


class AnswerReader:
    """Gives each segment of an answer as soon as the next one begins."""

    def __init__(self) -> None:
        self._unread = ""
        self._end = 0.0

    def read(self, text: str, finished: bool) -> Iterator[DiarizedTranscriptionSegment]:
        self._unread += text
        if finished or ":" in text:
            *pieces, self._unread = _BEFORE_SEGMENT.split(self._unread)
            for piece in pieces:
                yield from self._read_piece(piece, is_last=False)
        if finished:
            yield from self._read_piece(self._unread, is_last=True)

    def _read_piece(
        self, piece: str, is_last: bool
    ) -> Iterator[DiarizedTranscriptionSegment]:
        """A piece is one segment and what follows it, or what precedes the first."""
        rest, is_whole = piece, True
        if start := _START_OF_TEXT.search(piece):
            head, body = piece[: start.start()], piece[start.end() :]
            # A partial match is the end of a segment that was cut off there.
            end = _END_OF_TEXT.search(body, partial=True)
            stop, tail = (end.start(), end[0]) if end else (len(body), "")
            rest, is_whole = body[stop + len(tail) :], bool(end and not end.partial)
            if text := _unescape(body[:stop]).strip():
                yield self._make_segment(head + tail, text)
        if not is_whole or re.search(r"\w", rest) or (is_last and "]" not in rest):
            yield self._make_segment("", GAP)

    def _make_segment(self, fields: str, text: str) -> DiarizedTranscriptionSegment:
        numbers = dict(_NUMBER.findall(fields))
        start = float(numbers.get("Start", self._end))
        self._end = max(start, float(numbers.get("End", start)))
        speaker = "" if _SOUND.fullmatch(text) else numbers.get("Speaker", "")
        return DiarizedTranscriptionSegment(start, self._end, speaker, text)
