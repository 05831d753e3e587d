# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Repairs the times that VibeVoice-ASR writes, so that one wrong time harms only
its own segment."""

from dataclasses import dataclass

# A start this far from the previous segment is checked against the next one.
_ORDINARY_PAUSE_S = 2.0
_LONG_SEGMENT_S = 30.0
# The model is told the duration in hundredths, and may overshoot it a little.
_ROUNDING_S = 0.01
_OVERSHOOT_S = 0.25
# A transcript that comes this near the end has covered the recording.
_COVERED_WITHIN_S = 1.0


@dataclass(frozen=True, slots=True)
class ClaimedTimes:
    """A segment's times as the model wrote them, `None` if absent or unreadable."""

    start: float | None = None
    end: float | None = None


class SegmentTimeline:
    """Places segments one after another: in order, and within the recording."""

    def __init__(self, duration_s: float) -> None:
        self._duration = duration_s
        self._last_start = self._last_end = 0.0

    def is_past_end(self, times: ClaimedTimes) -> bool:
        """Whether the model seems to have gone on after the recording's end."""
        start, end = times.start, times.end
        if not start or start < self._duration - _ROUNDING_S:
            return False
        limit = self._duration + _OVERSHOOT_S
        if end is not None and end <= limit:
            # If the end makes sense, it is only the start that is wrong.
            return start > limit and min(end, self._duration) <= self._last_end
        # A leap far beyond audio that is yet to be transcribed is a wrong time.
        return (
            start <= self._duration + _LONG_SEGMENT_S
            or self._last_end >= self._duration - _COVERED_WITHIN_S
        )

    def is_suspect(self, times: ClaimedTimes) -> bool:
        """Whether it takes the next segment's times to place this one."""
        if times.start is None:
            return False
        if times.end is not None and times.end < times.start:
            return True
        return times.start > min(self._last_end + _ORDINARY_PAUSE_S, self._duration)

    def seconds_for(self, times: ClaimedTimes) -> float:
        """How much time a segment's words have, before it is placed."""
        start, end = self._in_order(times), times.end
        if end is None or end < start:
            return min(_LONG_SEGMENT_S, self._duration)
        if start >= self._duration:
            return min(end - start, self._duration)
        return min(end, self._duration) - start

    def place(
        self, times: ClaimedTimes, following: ClaimedTimes
    ) -> tuple[float, float]:
        """The next segment's start and end. `following` may be empty."""
        start = self._in_order(times)
        end = start if times.end is None else times.end
        next_start = following.start
        if next_start is not None and next_start < self._last_start:
            next_start = None

        if self._starts_too_late(start, end, next_start, following.end):
            latest = end if next_start is None else min(end, next_start)
            new_start = self._after_last(latest)
            if end >= start:
                # The end is as wrong as the start, so only the length is of use.
                end += new_start - start
                if next_start is not None and next_start > new_start:
                    end = min(end, next_start)
            start = new_start
        elif end < start and next_start is not None:
            end = min(next_start, start + _LONG_SEGMENT_S)

        self._last_start = min(start, self._duration)
        self._last_end = min(max(start, end), self._duration)
        return self._last_start, self._last_end

    def _after_last(self, latest: float | None) -> float:
        """A start for a segment whose own is of no use."""
        overlaps = latest is not None and latest < self._last_end
        return self._last_start if overlaps else self._last_end

    def _in_order(self, times: ClaimedTimes) -> float:
        if times.start is None or times.start < self._last_start - _ORDINARY_PAUSE_S:
            return self._after_last(times.end)
        return max(times.start, self._last_start)

    def _starts_too_late(
        self, start: float, end: float, next_start: float | None, next_end: float | None
    ) -> bool:
        if start > self._duration + _OVERSHOOT_S:
            return True
        if next_start is None:
            return self._last_end < end < start - _ORDINARY_PAUSE_S
        if next_start >= start:
            return False
        # Two segments are out of order. If the second one's end fits the first
        # one's times, it is the second that starts too early.
        return end < start or next_end is None or next_end <= start
