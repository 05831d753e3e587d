# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Joins the text of windows into timed segments. The model writes no times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex as re

from vllm.model_executor.models.interfaces_live import LiveFormat, Turn

from ..transcript.segment import Segment
from ..transcript.word_times import find_sounds, spread_words
from ..transcript.words import Boundary, boundary_between, split_words
from .cutter import LiveWindow

# A segment ends with a sentence after the first of these, and anywhere after both.
_LONG_S, _LONGEST_S = 10.0, 20.0
# How much of a word may lie in the window after the one that has its text.
_WORD_TAIL_S = 0.6
_TOUCHING_S = 0.05


@dataclass(frozen=True, slots=True)
class Words:
    """More text of the open segment."""

    text: str
    speaker: str | None
    start: float


@dataclass(frozen=True, slots=True)
class Pause:
    """A window with no speech."""

    start: float
    end: float


def is_speech(text: str, sound_pattern: str = LiveFormat.sound_pattern) -> bool:
    """Whether `text` has more than punctuation and the names of sounds."""
    return any(map(str.isalnum, re.sub(sound_pattern, "", text)))


class Segmenter:
    def __init__(
        self, sample_rate: int, sound_pattern: str = LiveFormat.sound_pattern
    ) -> None:
        self._sound_pattern = sound_pattern
        self._rate = sample_rate
        # The open segment, and the white space that its next word will bring.
        self._text = self._space = ""
        self._speaker: str | None = None
        self._start = self._end = 0.0
        self._last_sound = ""

    def add(
        self, window: LiveWindow, turns: Sequence[Turn]
    ) -> list[Words | Segment | Pause]:
        turns = [turn for turn in turns if turn.text]
        if not any(is_speech(turn.text, self._sound_pattern) for turn in turns):
            return self._add_pause(window, "".join(turn.text for turn in turns))
        self._last_sound = ""
        words = [
            (str(turn.speaker), word)
            for turn in turns
            for word in split_words(turn.text) or [turn.text]
        ]
        events: list[Words | Segment | Pause] = []
        for (speaker, word), (start, end) in zip(words, self._time(window, words)):
            body = word.strip()
            if word[0].isspace():
                self._space = " "
            if not body:
                continue
            if self._text and self._ends_before(speaker, self._space + body, start):
                events += self.close()
            if not self._text:
                self._speaker, self._start, self._space = speaker, start, ""
            text = self._space + body
            self._text, self._end = self._text + text, end
            self._space = " " if word[-1].isspace() else ""
            if events and isinstance(last := events[-1], Words):
                events[-1] = Words(last.text + text, speaker, last.start)
            else:
                events.append(Words(text, speaker, start))
        return events

    def close(self) -> list[Segment]:
        text, self._text = self._text, ""
        end = max(self._start, self._end)
        return [Segment(self._start, end, self._speaker, text)] if text else []

    def _ends_before(self, speaker: str, word: str, start: float) -> bool:
        if speaker != self._speaker:
            return True
        seconds = start - self._start
        if seconds < _LONG_S:
            return False
        # A window may begin with the rest of a word, or with its punctuation.
        if split_words(self._text[-20:] + word)[-1] != word:
            return seconds >= 2 * _LONGEST_S
        is_sentence = boundary_between(self._text, word) == Boundary.SENTENCE
        return is_sentence or seconds >= _LONGEST_S

    def _add_pause(
        self, window: LiveWindow, text: str
    ) -> list[Words | Segment | Pause]:
        events: list[Words | Segment | Pause] = []
        start, end = round(window.start, 3), round(window.end, 3)
        # The last sentence's full stop may come a window late.
        if self._text and (rest := re.sub(self._sound_pattern, "", text).strip()):
            self._text += rest
            events.append(Words(rest, self._speaker, self._end))
        events += self.close()
        # An hour of music is told once.
        sound = " ".join(match[0] for match in re.finditer(self._sound_pattern, text))
        if sound and sound != self._last_sound:
            first = min(max(start, self._end), end)
            events += [Words(sound, None, first), Segment(first, end, None, sound)]
        self._last_sound = sound
        return [*events, Pause(start, end)]

    def _runs_on(self, window: LiveWindow) -> bool:
        return bool(self._text) and window.start - self._end < _TOUCHING_S

    def _time(
        self, window: LiveWindow, words: list[tuple[str, str]]
    ) -> list[list[float]]:
        """Each word's start and end, from the pauses in the window."""
        text = "".join(word for _, word in words)
        sounds = find_sounds(window.audio, self._rate, text)
        first, last = max(0, self._end - window.start), window.end - window.start
        sounds = sounds[sounds[:, 1] > first]
        if len(sounds) > 1 and sounds[0, 1] < _WORD_TAIL_S and self._runs_on(window):
            # That sound is the end of the last window's last word.
            self._end, sounds = round(window.start + sounds[0, 1], 3), sounds[1:]
        # The model writes what it hears to its end, also in the look-ahead.
        is_whole = sounds[:, 1] < len(window.audio) / self._rate - _TOUCHING_S
        if len(sounds) and sounds[0, 0] >= last:
            is_whole[0] = True
        last = sounds[is_whole, 1].max(initial=max(first, last))
        # A change of speaker draws a pause to itself, as a full stop does.
        following = [speaker for speaker, _ in words[1:]]
        texts = [
            word.rstrip() + "!" * (speaker != after)
            for (speaker, word), after in zip(words, [*following, None])
        ]
        times = window.start + spread_words(texts, sounds, first, last)
        return np.maximum.accumulate(times.ravel().round(3)).reshape(-1, 2).tolist()
