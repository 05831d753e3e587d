# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tells a decoding loop from real repetition, by whether it fits the time it claims.

Whatever repeats earlier words is held back until the repetition ends, so that
a stream has sent nothing that must be taken back when it proves to be a loop.
"""

from collections import defaultdict, deque

from vllm.model_executor.models.interfaces_segments import Segment, Word
from vllm.sampling_params import RepetitionDetectionParams

# The engine catches short cycles of tokens, also inside a word or a number.
ENGINE_DETECTION = RepetitionDetectionParams(max_pattern_size=16, min_count=64)

_LONGEST_CYCLE_WORDS = 1000
# Within a segment: so many copies and characters, and more than can be said in its
# time. Fast speech has 20 characters a second.
_MIN_COPIES = 5
_MIN_CHARACTERS = 300
_MAX_CHARACTERS_PER_SECOND = 30
_MAX_CHARACTERS = 4000
# Whole segments: so many copies of spoken ones, or so many that reach no further
# into the recording. Long music is many `[Music]` segments, and is no loop.
_MAX_SPOKEN_COPIES = 20
_MAX_STALLED_SEGMENTS = 3


class LoopGuard:
    def __init__(self) -> None:
        self.looping = False
        self._held: deque[Word | Segment] = deque()
        self._count = 0
        self._seen_at: defaultdict[str, deque[int]] = defaultdict(deque)
        # For each period, how many of the last events equal those a period before.
        self._runs: dict[int, int] = {}
        self._segment_ends: list[int] = []
        self._furthest = 0.0
        self._stalled = 0

    def _longest_run(self, key: str) -> tuple[int, int]:
        """Note the next event. Returns the longest run, and its period."""
        places = self._seen_at[key]
        while places and self._count - places[0] > _LONGEST_CYCLE_WORDS:
            places.popleft()
        periods = (self._count - place for place in reversed(places))
        self._runs = {period: self._runs.get(period, 0) + 1 for period in periods}
        places.append(self._count)
        self._count += 1
        period = max(self._runs, key=self._runs.__getitem__, default=1)
        return self._runs.get(period, 0), period

    def _word_loops(self, word: Word, run: int, period: int) -> bool:
        ends = self._segment_ends
        ends.append(len(word.text) + (ends[-1] if ends else 0))
        run = min(run, len(ends) - 1)
        repeated = ends[-1] - ends[-1 - run]
        if run < (_MIN_COPIES - 1) * period or repeated < _MIN_CHARACTERS:
            return False
        sayable = word.segment_seconds * _MAX_CHARACTERS_PER_SECOND
        return ends[-1] > sayable or repeated > _MAX_CHARACTERS

    def _segment_loops(self, segment: Segment, run: int, period: int) -> bool:
        stalled = run > 0 and segment.end <= self._furthest
        self._stalled = self._stalled + 1 if stalled else 0
        self._furthest = max(self._furthest, segment.end)
        if self._stalled >= _MAX_STALLED_SEGMENTS and run >= 2 * period:
            return True
        spoken = segment.speaker is not None
        return spoken and run >= (_MAX_SPOKEN_COPIES - 1) * period

    def push(self, event: Word | Segment) -> list[Word | Segment]:
        """The events that can no longer turn out to be part of a loop."""
        self._held.append(event)
        if isinstance(event, Word):
            run, period = self._longest_run(event.text.strip())
            self.looping = self._word_loops(event, run, period)
        else:
            run, period = self._longest_run("")
            # A segment that says anything new is good to its end.
            run = run if run > len(self._segment_ends) else 0
            self._segment_ends = []
            self.looping = self._segment_loops(event, run, period)
        return [self._held.popleft() for _ in range(len(self._held) - run)]

    def flush(self) -> list[Word | Segment]:
        """What was held: the output has ended, so it was real."""
        return [self._held.popleft() for _ in range(len(self._held))]
