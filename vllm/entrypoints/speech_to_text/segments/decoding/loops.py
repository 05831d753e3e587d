# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tells a decoding loop from real repetition, by whether it fits the time it claims.

Whatever repeats earlier words is withheld until the repetition ends, so that
a stream has sent nothing that must be taken back when it proves to be a loop.
"""

from collections import deque

import regex as re

from vllm.sampling_params import RepetitionDetectionParams

from ..transcript.segment import Segment
from .parser import Word

# The engine catches short cycles of tokens, also inside a word or a number.
ENGINE_DETECTION = RepetitionDetectionParams(max_pattern_size=16, min_count=64)

_LONGEST_CYCLE_WORDS = 1000
# A loop within a segment has this many copies and letters, and more letters than
# can be said in the segment's time. Fast speech has 20 letters a second.
_MIN_COPIES = 5
_MIN_LETTERS = 300
_MAX_LETTERS_PER_SECOND = 30
_MAX_LETTERS = 4000
# A character that stands for a syllable takes as long to say as several letters.
_SYLLABLE = re.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Ethiopic}]")
_LETTERS_PER_SYLLABLE = 2.5
# A loop of whole segments has this many copies of spoken ones, or this many
# repeats that get no further into the recording.
_MAX_SPOKEN_COPIES = 20
_MAX_STALLED_SEGMENTS = 3
_MIN_REPEATS_BEFORE_OVERRUN = 2
# The longest remark, such as "Yeah, right.", that a listener may make at any rate.
_MAX_BACKCHANNEL_LETTERS = 30


def _count_letters(text: str) -> float:
    """How many letters take as long to say as this text."""
    syllables = 0 if text.isascii() else len(_SYLLABLE.findall(text))
    return len(text) + syllables * (_LETTERS_PER_SYLLABLE - 1)


class _RepeatFinder:
    """Finds how many of a sequence's last items equal those one period earlier.

    A set of periods is an integer, whose lowest bit is the period 1. So an item
    costs the same however often it has come before.
    """

    _ALL_PERIODS = (1 << _LONGEST_CYCLE_WORDS) - 1

    def __init__(self) -> None:
        self._count = 0
        # For each item, where it last came and the periods at which it repeated.
        self._last_seen: dict[str, tuple[int, int]] = {}
        # The periods of each item in the longest run, and those that all share.
        self._run: list[int] = []
        self._shared = 0

    def push(self, item: str) -> tuple[int, int]:
        """Returns the longest run that ends in `item`, and its shortest period."""
        periods = 0
        if item in self._last_seen:
            position, earlier = self._last_seen[item]
            if (distance := self._count - position) <= _LONGEST_CYCLE_WORDS:
                periods = ((earlier << 1 | 1) << (distance - 1)) & self._ALL_PERIODS
        self._last_seen[item] = self._count, periods
        self._count += 1

        self._run.append(periods)
        self._shared &= periods
        if not self._shared:
            # The run is broken, but its end may go on with another period.
            first, self._shared = len(self._run), periods
            while first and (shared := self._shared & self._run[first - 1]):
                first, self._shared = first - 1, shared
            del self._run[:first]
        return len(self._run), (self._shared & -self._shared).bit_length() or 1


class LoopGuard:
    """Passes on words and segments, once they cannot be part of a loop."""

    def __init__(self) -> None:
        self.looping = False
        self._withheld: deque[Word | Segment] = deque()
        self._repeats = _RepeatFinder()
        # The open segment's spoken length before its first word, and after each.
        self._lengths = [0.0]
        self._events_since_speech = 0
        self._previous: Segment | None = None
        # The spoken segment that ends last, which others may lie within.
        self._turn: Segment | None = None
        # How far each speaker has come in segments with the latest start.
        self._ends_by_speaker: dict[str | None, float] = {}
        self._stalled_segments = 0

    def push(self, event: Word | Segment) -> list[Word | Segment]:
        """The events that can no longer turn out to be part of a loop."""
        self._withheld.append(event)
        self._events_since_speech += 1
        if isinstance(event, Word):
            suspects = self._check_word(event)
        else:
            suspects = self._check_segment(event)
        return self._release(len(self._withheld) - suspects)

    def flush(self) -> list[Word | Segment]:
        """All that was withheld: the output has ended, so it was real."""
        return self._release(len(self._withheld))

    def check_overrun(self, text: str) -> None:
        """Note that the model went on to write `text` past the audio's end.

        Repeats that do not stop with the audio are a loop, even if there was no
        room for many of them.
        """
        repeats = [e.text for e in self._withheld if isinstance(e, Segment)]
        self.looping |= len(repeats) >= _MIN_REPEATS_BEFORE_OVERRUN and text in repeats

    def _release(self, count: int) -> list[Word | Segment]:
        return [self._withheld.popleft() for _ in range(count)]

    def _check_word(self, word: Word) -> int:
        """Sets `looping`, and returns how many of the last events are suspect."""
        run, period = self._repeats.push(word.text.strip())
        lengths = self._lengths
        lengths.append(lengths[-1] + _count_letters(word.text))
        repeated_words = min(run, len(lengths) - 1)
        repeated = lengths[-1] - lengths[-1 - repeated_words]
        sayable = word.segment_seconds * _MAX_LETTERS_PER_SECOND
        self.looping = (
            repeated_words >= (_MIN_COPIES - 1) * period
            and repeated >= _MIN_LETTERS
            and (lengths[-1] > sayable or repeated > _MAX_LETTERS)
        )
        return run

    def _check_segment(self, segment: Segment) -> int:
        """Sets `looping`, and returns how many of the last events are suspect."""
        run, period = self._repeats.push("")
        # A segment that says anything new is good to its end.
        if run < len(self._lengths):
            run = 0
        # Words are speech even if the model left their speaker out.
        is_spoken = segment.speaker is not None or segment.text[:1].isalnum()
        is_stalled = not self._advances(segment) and run > 0
        if self._is_backchannel(segment):
            self._repeats, run = _RepeatFinder(), 0
        elif not (is_spoken or is_stalled) and self._events_since_speech >= period:
            # Long music is many `[Music]` segments.
            run = 0

        self._stalled_segments = self._stalled_segments + 1 if is_stalled else 0
        self._lengths = [0.0]
        self._previous = segment
        if is_spoken:
            self._events_since_speech = 0
            if self._turn is None or segment.end >= self._turn.end:
                self._turn = segment
        self.looping = (
            self._stalled_segments >= _MAX_STALLED_SEGMENTS and run >= 2 * period
        ) or (is_spoken and run >= (_MAX_SPOKEN_COPIES - 1) * period)
        return run

    def _advances(self, segment: Segment) -> bool:
        """Note a segment's times. Returns whether they are new for its speaker."""
        if self._previous is None or segment.start > self._previous.start:
            self._ends_by_speaker.clear()
        if segment.end <= self._ends_by_speaker.get(segment.speaker, -1.0):
            return False
        self._ends_by_speaker[segment.speaker] = segment.end
        return True

    def _is_backchannel(self, segment: Segment) -> bool:
        """Whether this is a short remark, after a pause, in someone else's turn."""
        turn, previous = self._turn, self._previous
        return (
            turn is not None
            and previous is not None
            and segment.speaker not in (None, turn.speaker)
            and previous.end < segment.start < turn.end
            and self._lengths[-1] <= _MAX_BACKCHANNEL_LETTERS
        )
