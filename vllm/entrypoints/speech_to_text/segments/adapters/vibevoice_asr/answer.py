# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Writes answers as VibeVoice-ASR does, as a draft or for it to go on from."""

import json
from collections.abc import Sequence
from typing import Any

from ...transcript.segment import Segment


def write_into_text(segment: Segment) -> str:
    times = f'"Start":{segment.start:.2f},"End":{segment.end:.2f}'
    speaker = "" if segment.speaker is None else f',"Speaker":{segment.speaker}'
    # Text that spells a control token, such as <|box_start|>, must stay text.
    text = json.dumps(segment.text, ensure_ascii=False).replace("<|", "\\u003c|")
    return f'[{{{times}{speaker},"Content":{text[:-1]}'


def write_answer(segments: Sequence[Segment]) -> str:
    """The model numbers speakers as they first speak, and drops a time's last zero."""
    numbers: dict[str, int] = {}
    entries = []
    for s in segments:
        entry: dict[str, Any] = {"Start": round(s.start, 2), "End": round(s.end, 2)}
        if s.speaker is not None:
            entry["Speaker"] = numbers.setdefault(s.speaker, len(numbers))
        entries.append(entry | {"Content": s.text})
    return json.dumps(entries, ensure_ascii=False, separators=(",", ":"))
