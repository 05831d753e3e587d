# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as text to read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..transcript.gaps import clock
from ..transcript.result import segment_separator
from ..transcript.segment import Segment
from ..transcript.words import printable
from .cues import CueStyle, shown_name

# One speaker's paragraph ends at a pause of this length, or once it is this long.
_PARAGRAPH_PAUSE_S = 3.0
_PARAGRAPH_CHARACTERS = 600


@dataclass
class Paragraph:
    time: str | None
    """A gap has none, since its text gives its times."""
    name: str | None
    text: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.time, self.name, self.text]))


def make_paragraphs(segments: Sequence[Segment], style: CueStyle) -> list[Paragraph]:
    """Paragraphs that each begin with their time and their speaker. A gap stands
    alone."""
    paragraphs: list[Paragraph] = []
    last = None
    for segment in segments:
        if not (text := printable(segment.text)):
            continue
        if segment.is_gap:
            paragraphs.append(Paragraph(None, None, text))
        elif (
            last is not None
            and not last.is_gap
            and last.speaker == segment.speaker
            and segment.start - last.end < _PARAGRAPH_PAUSE_S
            and len(str(paragraphs[-1])) < _PARAGRAPH_CHARACTERS
        ):
            paragraphs[-1].text += segment_separator(last.text, text) + text
        else:
            time, name = f"[{clock(segment.start)}]", shown_name(segment.speaker, style)
            paragraphs.append(Paragraph(time, name and f"{name}:", text))
        last = segment
    return paragraphs


def to_paragraphs(segments: Sequence[Segment], style: CueStyle) -> str:
    return "\n".join(f"{paragraph}\n" for paragraph in make_paragraphs(segments, style))
