# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Meetings of real people, and how much of their speech gets the right id.

The folder of voices has LibriSpeech utterances in `readers/` and `many/`, each named
for its speaker, and AMI excerpts with their `speakers.rttm` in `meetings/`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal
from scipy.optimize import linear_sum_assignment

from vllm.entrypoints.speech_to_text.segments.audio.windows import (
    Window,
    find_pause,
    rms,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

RATE = 16_000
_FRAMES_PER_SECOND = 100

# The utterances of each person.
People = dict[str, list[np.ndarray]]


@dataclass(frozen=True)
class Meeting:
    audio: np.ndarray
    turns: list[Segment]
    """Who truly speaks when."""

    @property
    def whole(self) -> Window:
        return Window(self.audio, RATE)


def _read(path: Path) -> np.ndarray:
    audio, rate = soundfile.read(path, dtype="float32")
    assert rate == RATE
    return audio


def load_people(files: Iterable[Path]) -> People:
    people = defaultdict(list)
    for path in sorted(files):
        people[path.name.split("-")[0]].append(_read(path))
    return dict(people)


def load_excerpts(files: Sequence[Path]) -> Meeting:
    """AMI's excerpts of 30 s, one after another."""
    labels = files[0].with_name("speakers.rttm").read_text(encoding="utf-8")
    rows = [line.split() for line in labels.splitlines()]
    turns = [
        _turn(30 * index + float(row[3]), float(row[4]), row[7])
        for index, path in enumerate(files)
        for row in rows
        if row[1] == path.stem
    ]
    audio = np.concatenate([np.resize(_read(path), 30 * RATE) for path in files])
    return Meeting(audio, sorted(turns, key=lambda turn: turn.start))


def _turn(start: float, seconds: float, person: str) -> Segment:
    """Only the length of its text matters: about what is said in that time."""
    return Segment(start, start + seconds, person, "word " * round(3 * seconds))


def trim(audio: np.ndarray) -> np.ndarray:
    """Without the silence at its ends."""
    loud = np.flatnonzero(np.abs(audio) > np.abs(audio).max() / 20)
    return audio[max(0, loud[0] - RATE // 20) : loud[-1] + RATE // 20]


def cut_turns(rng: np.random.Generator, utterance: np.ndarray) -> list[np.ndarray]:
    """Parts of about 1 to 9 s, which end at pauses."""
    parts = []
    while len(utterance) > (most := int(rng.uniform(3, 9) * RATE)):
        cut = find_pause(utterance, RATE, most)
        parts.append(utterance[:cut])
        utterance = utterance[cut:]
    return [trim(part) for part in (*parts, utterance)]


def join(rng: np.random.Generator, said: Sequence[tuple[str, np.ndarray]]) -> Meeting:
    """The turns in this order, with 0.1 to 0.8 s between them."""
    parts, turns, position = [], [], 0
    for person, audio in said:
        pause = np.zeros(int(rng.uniform(0.1, 0.8) * RATE), np.float32)
        turns.append(_turn(position / RATE, len(audio) / RATE, person))
        parts += [audio, pause]
        position += len(audio) + len(pause)
    return Meeting(np.concatenate(parts), turns)


def make_meeting(
    rng: np.random.Generator, people: Mapping[str, Sequence[np.ndarray]]
) -> Meeting:
    """All that these people say, in turns of a random order. Nothing is said twice."""
    said = [
        (person, turn)
        for person, utterances in people.items()
        for utterance in utterances
        for turn in cut_turns(rng, utterance)
    ]
    return join(rng, [said[index] for index in rng.permutation(len(said))])


def in_noise(rng: np.random.Generator, meeting: Meeting, decibels: float) -> Meeting:
    """White noise, so far below the meeting's own loudness."""
    level = rms(meeting.audio) * 10 ** (-decibels / 20)
    noise = level * rng.standard_normal(len(meeting.audio), np.float32)
    return replace(meeting, audio=meeting.audio + noise)


def by_telephone(meeting: Meeting) -> Meeting:
    band = signal.butter(8, (300, 3400), "bandpass", fs=RATE, output="sos")
    return replace(meeting, audio=signal.sosfilt(band, meeting.audio).astype("f4"))


@dataclass(frozen=True)
class SpeakerScore:
    right: float
    """The seconds of speech with the right id."""
    covered: float
    """The seconds of speech that lie in a segment."""
    spoken: float
    ids: int
    people: int


def score(turns: Sequence[Segment], heard: Sequence[Segment]) -> SpeakerScore:
    """Ids and people are paired one to one, in the way that gets the most right.

    Time in which several people speak does not count.
    """
    end = max(segment.end for segment in (*turns, *heard))

    def activity(segments: Sequence[Segment]) -> np.ndarray:
        speakers = list({segment.speaker for segment in segments})
        active = np.zeros((len(speakers), round(end * _FRAMES_PER_SECOND)), int)
        for s in segments:
            first, last = (round(t * _FRAMES_PER_SECOND) for t in (s.start, s.end))
            active[speakers.index(s.speaker), first:last] = 1
        return active

    true, given = activity(turns), activity([s for s in heard if s.speaker])
    true *= true.sum(axis=0) == 1
    shared = true @ given.T
    right = shared[linear_sum_assignment(shared, maximize=True)].sum()
    covered = (true * activity(heard).any(axis=0)).sum()
    right, covered, spoken = np.divide([right, covered, true.sum()], _FRAMES_PER_SECOND)
    return SpeakerScore(right, covered, spoken, len(given), len(true))
