# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gaps: segments that stand in for what was not transcribed."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import regex as re

from vllm.utils.audio_warning import AudioWarning

from .segment import GAP_TEXT, FinishReason, ScoredToken, Segment, TimedWord

# The codes of the warnings that mean a gap, each with the finish reason that it gives.
GAP_REASONS: dict[str, FinishReason] = {
    "loop": "repetition",
    "broken_off": "length",
    "max_completion_tokens": "length",
    "unreadable_text": "length",
    "not_read": "length",
    # A live session's, and a client's that kept a part of a stream.
    "processing_error": "length",
    "not_transcribed": "length",
    "stopped": "length",
    # The rest of a job that is not completed.
    "partial": "length",
    # The file's own. The model left out nothing that it was given.
    "damaged_audio": "stop",
    "not_finite": "stop",
    "truncated_audio": "stop",
    "trailing_data": "stop",
}
# Where segments lie closer together than this, none was lost between them.
SHORTEST_HOLE_S = 1.0
# Less audio than this holds no word.
NEGLIGIBLE_S = 0.25
_CHANNEL = re.compile(r"Channel (\d{1,3}): ")
_TO_THE_END = "the end"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def make_gap(start: float, end: float | None, channel: int | None = None) -> Segment:
    """With no `end`, nothing is known of what follows, so the gap has no length."""
    until = _TO_THE_END if end is None else clock(math.ceil(round(end, 3)))
    text = f"[Not transcribed {clock(start)} to {until}]"
    return Segment(start, max(start, end or 0), None, text, channel=channel)


def has_end(gap: Segment) -> bool:
    return not gap.text.endswith(f"{_TO_THE_END}]")


def with_parts(gap: Segment, has_tokens: bool) -> Segment:
    """The gap with words and a token, so that a transcript's still join to its text."""
    texts = re.findall(r"\s*\S+", gap.text)
    edges = np.linspace(gap.start, gap.end, len(texts) + 1).round(3)
    edges = edges.clip(gap.start, gap.end).tolist()
    return replace(
        gap,
        words=tuple(map(TimedWord, texts, edges, edges[1:])),
        tokens=(ScoredToken(gap.text, 0.0),) if has_tokens else (),
    )


def gap_of(warning: AudioWarning) -> Segment | None:
    """The gap that a warning means, if it means one."""
    start, end = warning.start, warning.end
    if warning.code not in GAP_REASONS or start is None:
        return None
    is_of_file = GAP_REASONS[warning.code] == "stop"
    if is_of_file and end is not None and end - start < NEGLIGIBLE_S:
        return None
    channel = _CHANNEL.match(warning.message)
    return make_gap(
        round(start, 3), end and round(end, 3), int(channel[1]) if channel else None
    )


def comes_before(gap: Segment, segment: Segment) -> bool:
    if not has_end(gap):
        return False
    if segment.start >= gap.end:
        return True
    if gap.channel not in (None, segment.channel):
        return segment.start > gap.start + NEGLIGIBLE_S
    # What the model wrote before it failed lies in the gap, and is read first. What
    # follows a gap may begin a little too early.
    return segment.end > gap.end and segment.start > (gap.start + gap.end) / 2


def covers(gap: Segment, other: Segment) -> bool:
    return (
        gap.channel == other.channel
        and gap.start <= other.start
        and (other.end <= gap.end and has_end(other) or not has_end(gap))
    )


def join_gaps(gaps: Iterable[Segment]) -> list[Segment]:
    """In the recording's order, with those of a channel that touch made one."""
    joined: list[Segment] = []
    latest: dict[int | None, int] = {}
    for gap in sorted(gaps, key=lambda gap: (gap.start, gap.channel or 0)):
        last = joined[latest[gap.channel]] if gap.channel in latest else None
        if last is None or (has_end(last) and last.end < gap.start):
            latest[gap.channel] = len(joined)
            joined.append(gap)
        else:
            end = max(last.end, gap.end) if has_end(last) and has_end(gap) else None
            joined[latest[gap.channel]] = make_gap(last.start, end, gap.channel)
    return joined


def without_gaps(text: str) -> str:
    return GAP_TEXT.sub("", text).strip()
