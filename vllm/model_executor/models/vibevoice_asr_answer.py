# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Writes the start of an answer as VibeVoice-ASR does, for it to go on from."""

import json
from collections.abc import Sequence

from .interfaces_segments import Segment


def _times(start: float, end: float) -> str:
    return f'{{"Start":{start:.2f},"End":{end:.2f}'


def _unclosed(segment: Segment) -> str:
    speaker = "" if segment.speaker is None else f',"Speaker":{segment.speaker}'
    # Text that spells a control token, such as <|box_start|>, must stay text.
    text = json.dumps(segment.text, ensure_ascii=False).replace("<|", "\\u003c|")
    return f'{_times(segment.start, segment.end)}{speaker},"Content":{text[:-1]}'


def write_into_text(segment: Segment) -> str:
    return f"[{_unclosed(segment)}"


def write_until_speaker(segments: Sequence[Segment], start: float, end: float) -> str:
    closed = "".join(f'{_unclosed(segment)}"}},' for segment in segments)
    return f'[{closed}{_times(start, end)},"Speaker":'
