# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as text to read."""

from collections.abc import Sequence

from ..transcript.gaps import clock
from ..transcript.result import segment_separator
from ..transcript.segment import Segment
from ..transcript.words import printable
from .cues import CueStyle, shown_name

# One speaker's paragraph ends at a pause of this length, or once it is this long.
_PARAGRAPH_PAUSE_S = 3.0
_PARAGRAPH_CHARACTERS = 600


def to_paragraphs(segments: Sequence[Segment], style: CueStyle) -> str:
    """Paragraphs that each begin with their time and their speaker. A gap stands
    alone."""
    paragraphs: list[str] = []
    last = None
    for segment in segments:
        if not (text := printable(segment.text)):
            continue
        if segment.is_gap:
            paragraphs.append(text)
        elif (
            last is not None
            and not last.is_gap
            and last.speaker == segment.speaker
            and segment.start - last.end < _PARAGRAPH_PAUSE_S
            and len(paragraphs[-1]) < _PARAGRAPH_CHARACTERS
        ):
            paragraphs[-1] += segment_separator(last.text, text) + text
        else:
            time = f"[{clock(segment.start)}]"
            name = shown_name(segment.speaker, style)
            paragraphs.append(f"{time} {name}: {text}" if name else f"{time} {text}")
        last = segment
    return "\n".join(f"{paragraph}\n" for paragraph in paragraphs)
