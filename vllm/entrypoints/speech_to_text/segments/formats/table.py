# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as CSV for a spreadsheet, with a row for each segment."""

import csv
import io
from collections.abc import Sequence

import regex as re

from ..transcript.gaps import clock
from ..transcript.segment import Segment
from ..transcript.words import printable
from .cues import CueStyle, shown_name

# Where a spreadsheet would see a formula. One that is set up for semicolons begins a
# cell after each of those, whatever the quotes say.
_FORMULA = re.compile(r"""(?<=^|;)(?=[\s"']*[-+=@－＋＝＠])""")
# What it would turn into a number, a date, a truth value or an error.
_VALUE = re.compile(
    r"(?=.*\d)[\d(.,\p{Sc}](?:\P{L}*+\p{L}++){0,3}\P{L}*"
    r"|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\p{L}*\W*\d\P{L}*(?:[ap]m)?"
    r"|true|false|#\S+",
    re.IGNORECASE,
)


def _as_text(text: str) -> str:
    """CSV has no types. An invisible word joiner keeps a cell's text as it is."""
    text = _FORMULA.sub("\N{WORD JOINER}", printable(text))
    return f"\N{WORD JOINER}{text}" if _VALUE.fullmatch(text) else text


def to_csv(segments: Sequence[Segment], style: CueStyle) -> str:
    columns = ["time", "start", "end"]
    if any(segment.channel is not None for segment in segments):
        columns.append("channel")
    columns += ["speaker", "text"] if style.speaker_labels else ["text"]
    table = io.StringIO()
    writer = csv.DictWriter(table, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(
        {
            "time": clock(segment.start),
            "start": round(float(segment.start), 3),
            "end": round(float(segment.end), 3),
            "channel": segment.channel,
            "speaker": _as_text(shown_name(segment.speaker, style) or ""),
            "text": _as_text(segment.text),
        }
        for segment in segments
    )
    return table.getvalue()
