# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The few windows from which a session's context is rebuilt.

Each window is encoded alone, so any of them may follow any other. Hearing a
speaker again under their number makes the model keep it.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vllm.model_executor.models.interfaces_live import LiveFormat, Turn

from ..transcript.words import spoken_length
from .segmenter import is_speech

_LATEST_WINDOWS = 2
_WINDOWS_PER_SPEAKER = 2
_MAX_SPEAKERS = 64
# A window with this much speech is good enough. Later ones don't replace it, so
# one wrong label cannot change what a speaker sounds like.
_ENOUGH_LETTERS = 25
_OTHER_VOICE_PENALTY = 4


@dataclass(frozen=True, eq=False)
class HeardWindow:
    audio: np.ndarray
    turns: list[Turn]
    _sound_pattern: str = LiveFormat.sound_pattern

    @property
    def _spoken(self) -> list[Turn]:
        return [t for t in self.turns if is_speech(t.text, self._sound_pattern)]

    @property
    def speakers(self) -> set[int]:
        return {turn.speaker for turn in self._spoken}

    def letters(self, speaker: int) -> float:
        own = (turn.text for turn in self._spoken if turn.speaker == speaker)
        return sum(map(spoken_length, own))

    def clarity(self, speaker: int) -> float:
        """How well this window shows what `speaker` sounds like."""
        others = sum(map(self.letters, self.speakers - {speaker}))
        own = min(self.letters(speaker), _ENOUGH_LETTERS)
        return own - _OTHER_VOICE_PENALTY * others


class History:
    def __init__(self) -> None:
        self.latest: deque[HeardWindow] = deque(maxlen=_LATEST_WINDOWS)
        self.examples: dict[int, list[HeardWindow]] = {}
        """The clearest windows of each speaker. Whoever spoke last comes last."""

    def add(self, window: HeardWindow) -> None:
        self.latest.append(window)
        for speaker in window.speakers:
            windows = [*self.examples.pop(speaker, []), window]
            windows.sort(key=lambda each: -each.clarity(speaker))
            self.examples[speaker] = windows[:_WINDOWS_PER_SPEAKER]
        for speaker in list(self.examples)[:-_MAX_SPEAKERS]:
            del self.examples[speaker]

    def _by_importance(self) -> Iterator[HeardWindow]:
        yield from list(self.latest)[-1:]
        for place in range(_WINDOWS_PER_SPEAKER):
            for windows in reversed(self.examples.values()):
                yield from windows[place : place + 1]
            yield from self.latest

    def choose(self, count: int) -> list[HeardWindow]:
        """Up to `count` windows: the speakers by number, and then the latest."""
        chosen = list(dict.fromkeys(self._by_importance()))[:count]
        examples = (w for _, windows in sorted(self.examples.items()) for w in windows)
        earlier = dict.fromkeys(w for w in examples if w not in self.latest)
        return [window for window in (*earlier, *self.latest) if window in chosen]
