# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds decoding loops within one window, and phrases that repeat across windows."""

from collections.abc import Sequence

import regex as re

from vllm.model_executor.models.interfaces_live import LiveFormat, Turn

from ..transcript.words import spoken_length
from .segmenter import is_speech

# Fast speech has 20 letters a second, and a window may finish its forerunner's.
_MAX_LETTERS_PER_SECOND = 45
_LONGEST_PHRASE = 300
_COPIES = re.compile(rf"(?s)(.{{1,{_LONGEST_PHRASE}}}?)\1{{2,}}")
_MIN_LOOP_CHARACTERS = 40
# People say "yes, yes" all the time.
_MIN_REPEATED_LETTERS = 12
# Speech does not keep time with the windows for this long.
_MAX_EQUAL_WINDOWS = 5


def cut_loop(text: str, seconds: float) -> str:
    """If `text` repeats itself more than `seconds` allow, keep its first copy."""
    if len(text) > _MIN_LOOP_CHARACTERS:
        for match in _COPIES.finditer(text):
            if len(match[0]) >= _MIN_LOOP_CHARACTERS:
                sayable = seconds * _MAX_LETTERS_PER_SECOND
                return text[: match.end(1)] if spoken_length(text) > sayable else text
    return text


class RepeatWatch:
    """Follows the text of one window after another."""

    def __init__(self, sound_pattern: str = LiveFormat.sound_pattern) -> None:
        self._sound_pattern = sound_pattern
        self.repeats = 0
        """How many of the last windows only said again what came just before."""
        self._recent = self._last = ""
        self._equal_windows = 0

    @property
    def is_stuck(self) -> bool:
        """Whether the model writes the same for each window, whatever it hears."""
        return self._equal_windows >= _MAX_EQUAL_WINDOWS

    def _letters(self, turns: Sequence[Turn]) -> str:
        spoken = (t.text for t in turns if is_speech(t.text, self._sound_pattern))
        return re.sub(r"\W", "", "".join(spoken)).casefold()

    def is_repeat(self, turns: Sequence[Turn]) -> bool:
        """Whether all of `turns` belongs to a second or later copy of a phrase."""
        new = self._letters(turns)
        text, least = self._recent + new, max(len(new), _MIN_REPEATED_LETTERS)
        return bool(new) and any(
            text[-(run := max(period, least)) :] == text[-run - period : -period]
            for period in range(1, min(_LONGEST_PHRASE, len(text) // 2) + 1)
        )

    def add(self, turns: Sequence[Turn]) -> None:
        self.repeats = self.repeats + 1 if self.is_repeat(turns) else 0
        new = self._letters(turns)
        is_equal = bool(new) and new == self._last
        self._equal_windows = self._equal_windows + 1 if is_equal else 0
        self._last = new
        self._recent = (self._recent + new)[-2 * _LONGEST_PHRASE :]
