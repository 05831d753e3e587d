# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Goes on after the finished segments of an earlier run on the same recording.

The recording is read and cut as it was then. What has its segments already is only
heard by the voice model, so that the same people get the same ids.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..audio.windows import Window
from ..decoding.source import MESSAGES
from ..passes.recovery import LONGEST_OVERLAP_S
from ..transcript.gaps import GAP_REASONS, NEGLIGIBLE_S
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment
from ..transcript.word_times import find_sounds

# A segment's last word may go on for this long after the segment's end.
_WORD_TAIL_S = 0.4
# Loudness is judged by this much audio on both sides.
_AROUND_S = 2.0


def _next_pause(window: Window, time: float) -> float:
    """A little into the pause at `time`, or `time` itself if the speech runs on.

    The model would take the fading end of a word for a word, and write it twice.
    """
    near = window.between(time - _AROUND_S, time + _AROUND_S)
    first, last = time, near.end
    for start, end in near.start + find_sounds(near.audio, near.sample_rate, ""):
        if start >= time:
            last = start
            break
        first = max(first, end)
    if first > time + _WORD_TAIL_S:
        return time
    return float(min(first + NEGLIGIBLE_S, max(first, (first + last) / 2)))


class EarlierRun:
    def __init__(self, earlier: TranscriptionResult) -> None:
        self._earlier = earlier
        self.segments = list(earlier.segments)
        self.language = earlier.language if self.segments else None
        # Segments come in the order of their starts, over all channels.
        self._last_start = max((s.start for s in self.segments), default=0.0)
        self._ends: dict[int | None, float] = {}
        for segment in self.segments:
            end = max(self._ends.get(segment.channel, 0), segment.end)
            self._ends[segment.channel] = min(end, segment.end + LONGEST_OVERLAP_S)

    def _reached(self, channel: int | None) -> float:
        return max(self._last_start, self._ends.get(channel, 0))

    def restore(self, result: TranscriptionResult) -> None:
        """Begin `result` with what is finished."""
        earlier = self._earlier
        result.prompt_tokens = earlier.prompt_tokens
        result.completion_tokens = earlier.completion_tokens
        for segment in self.segments:
            result.add(segment)
        for warning in earlier.warnings:
            if warning.start is None:
                result.warn(warning)
            # Warnings about the file come again, as it is read again.
            elif warning.code in MESSAGES:
                named = (c for c in self._ends if f"Channel {c}:" in warning.message)
                reached = self._reached(next(named, None))
                # Windows ran ahead of the segments. What they failed on is tried anew.
                if warning.start < reached:
                    kept = replace(warning, end=min(warning.end or reached, reached))
                    result.warn(kept, GAP_REASONS.get(warning.code, "stop"))

    def segments_in(self, window: Window) -> Sequence[Segment]:
        return [
            s
            for s in self.segments
            if s.channel == window.channel
            and s.start < window.end
            and s.end > window.start
        ]

    def rest_of(self, window: Window) -> Window | None:
        """The part of a window that is still to be transcribed."""
        if (reached := self._reached(window.channel)) <= window.start:
            return window
        rest = window.between(_next_pause(window, reached), window.end)
        return rest if rest.duration > NEGLIGIBLE_S else None
