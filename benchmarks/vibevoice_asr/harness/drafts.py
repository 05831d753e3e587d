# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Copies of a transcript with the faults that a draft would have."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

_WORDS_CHANGED, _TIMES_CHANGED, _BREAKS_CHANGED, _SPEAKERS_CHANGED = 0.05, 0.9, 0.1, 0.1
_MEAN_SHIFT_S = 0.08


def _split(segment: Segment, places: Sequence[int]) -> list[Segment]:
    """Cut a segment before these words. Each word takes the same time."""
    words = segment.text.split()
    step = (segment.end - segment.start) / len(words)
    return [
        replace(
            segment,
            start=segment.start + first * step,
            end=segment.start + stop * step,
            text=" ".join(words[first:stop]),
        )
        for first, stop in zip([0, *places], [*places, len(words)])
        if first < stop
    ]


def _change_words(text: str, vocabulary: Sequence[str], random: Random) -> str:
    words = []
    for word in text.split():
        if random.random() < _WORDS_CHANGED:
            other = random.choice(vocabulary)
            words += random.choice([[], [other], [other, word]])
        else:
            words.append(word)
    return " ".join(words) or text


def _change_time(time: float, random: Random) -> float:
    if random.random() >= _TIMES_CHANGED:
        return time
    shift = random.uniform(0.01, 2 * _MEAN_SHIFT_S - 0.01)
    return max(0.0, time + random.choice([-shift, shift]))


def with_changes(segments: Sequence[Segment], random: Random) -> list[Segment]:
    """Words are dropped, replaced and added, and segments are joined and split."""
    copy: list[Segment] = []
    for segment in segments:
        if not copy or random.random() >= _BREAKS_CHANGED:
            copy.append(segment)
        elif random.random() < 0.5:
            text = f"{copy[-1].text} {segment.text}"
            copy[-1] = replace(copy[-1], end=segment.end, text=text)
        else:
            copy += _split(segment, [random.randrange(len(segment.text.split()))])
    vocabulary = " ".join(segment.text for segment in segments).split()
    return [
        Segment(
            _change_time(s.start, random),
            _change_time(s.end, random),
            "7" if random.random() < _SPEAKERS_CHANGED else s.speaker,
            _change_words(s.text, vocabulary, random),
        )
        for s in copy
    ]
