# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keeps a saved transcript's gaps and warnings in step with its edited segments."""

from collections.abc import Sequence
from dataclasses import replace

from vllm.utils.audio_warning import AudioWarning

from .gaps import GAP_REASONS, SHORTEST_HOLE_S, covers, gap_of, has_end, make_gap
from .segment import FinishReason, Segment


def as_gap(segment: Segment) -> Segment:
    """A gap has no speaker, and its text follows its times if those were edited."""
    end = segment.end if has_end(segment) else None
    return replace(segment, speaker=None, text=make_gap(segment.start, end).text)


def _overlap(one: Segment, other: Segment) -> bool:
    is_shared = max(one.start, other.start) < min(one.end, other.end)
    return one.channel == other.channel and (
        is_shared or covers(one, other) or covers(other, one)
    )


def _narrowed(gap: Segment, segments: Sequence[Segment]) -> Segment:
    """The longest stretch of the gap that no segment lies in, if there is one."""
    holes, reached = [], gap.start
    for segment in sorted(segments, key=lambda segment: segment.start):
        if _overlap(gap, segment):
            holes.append((reached, segment.start))
            reached = max(reached, segment.end)
    start, end = max([*holes, (reached, gap.end)], key=lambda hole: hole[1] - hole[0])
    return make_gap(start, end, gap.channel) if end - start >= SHORTEST_HOLE_S else gap


def unmarked_gaps(
    warnings: Sequence[AudioWarning],
    segments: Sequence[Segment],
    text: str,
    duration: float,
) -> list[Segment]:
    """The gaps of a transcript that tells of them only in its warnings.

    `text` is the transcript's text before any edits. A segment that is not in it was
    typed, and fills the gap that it lies in.
    """
    gaps = []
    for warning in warnings:
        if not (gap := gap_of(warning)):
            continue
        if not has_end(gap) and duration >= gap.start + SHORTEST_HOLE_S:
            gap = make_gap(gap.start, duration)
        if text and any(
            gap.start < (s.start + s.end) / 2
            and ((s.start + s.end) / 2 < gap.end or not has_end(gap))
            and not s.is_gap
            and s.text not in text
            for s in segments
        ):
            continue
        # In such a transcript, this warning names a whole window.
        is_wide = warning.code == "unreadable_text"
        gaps.append(_narrowed(gap, segments) if is_wide else gap)
    return gaps


def open_warnings(
    warnings: Sequence[AudioWarning],
    before: Sequence[Segment],
    remaining: Sequence[Segment],
) -> list[AudioWarning]:
    """The warnings, but for those whose gap has been filled in or deleted.

    Args:
        warnings: They keep their times when the segments are moved.
        before: The gaps that the transcript had when it was saved.
        remaining: The segments that have a gap's text now, as they were typed.

    """

    def remains(gap: Segment) -> bool:
        return any(gap.text in s.text or _overlap(s, gap) for s in remaining)

    def is_open(warning: AudioWarning) -> bool:
        if not (gap := gap_of(warning)):
            return True
        own = [old for old in before if _overlap(old, gap)]
        # A gap that was moved and then saved could be any warning's.
        return any(map(remains, own or before))

    return list(filter(is_open, warnings))


def finish_reason_of(warnings: Sequence[AudioWarning]) -> FinishReason:
    reasons = {GAP_REASONS.get(warning.code) for warning in warnings}
    if "length" in reasons:
        return "length"
    return "repetition" if "repetition" in reasons else "stop"
