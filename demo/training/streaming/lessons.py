# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a session into tokens, with hints on how to arrive at each window's text.

The hints spell out one method. Frames number the words that are theirs to write, and
each position of the text fetches the next word and its voice by that number. The
latest label tells whether the voice has changed, and an earlier label in the same
voice gives its number.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..lessons import Lesson
from ..model import AUDIO_TOKEN_ID
from ..probes import IGNORE
from ..vocabulary import WORDS
from . import text
from .sessions import Window, voices_of
from .windows import FRAMES, count_ended

_LABELS = ("next", "speaker", "fresh", "count", "voice", "known", "last", "number")
_LOOKS = ("tail", "before", "word", "last", "same")


def number_speakers(windows: Sequence[Window], rng: np.random.Generator) -> list[int]:
    """The voice of each number. A rebuilt context may show them out of order."""
    recalled = voices_of([window for window in windows if window.recalled])
    if rng.random() < 0.4:
        rng.shuffle(recalled)
    return list(dict.fromkeys(recalled + voices_of(windows)))


class _Scribe:
    """Appends tokens. A hint belongs to the last, which predicts what comes next."""

    def __init__(self, tokenize: Callable[[str], list[int]], voices: list[int]) -> None:
        self.tokenize = tokenize
        self.voices = voices
        self.ids: list[int] = []
        self.labels: dict[str, dict[int, int]] = {name: {} for name in _LABELS}
        self.looks: dict[str, list[tuple[int, int, int]]] = {k: [] for k in _LOOKS}
        self.labelled_at: dict[int | None, int] = {}
        """The position of each voice's latest number, with the latest voice last."""
        self.audio_end = 0
        self.fresh = True

    @property
    def last_voice(self) -> int | None:
        return next(reversed(self.labelled_at), None)

    def hint(self, **facts: int) -> None:
        for name, value in facts.items():
            self.labels[name][len(self.ids) - 1] = value

    def look(self, kind: str, start: int, length: int = 1) -> None:
        self.looks[kind].append((len(self.ids) - 1, start, start + length))

    def write(self, piece: str, *, taught: bool = False) -> None:
        for token in self.tokenize(piece):
            if taught:
                self.hint(next=token)
            self.ids.append(token)

    def hear(self, window: Window) -> None:
        self.write(text.AUDIO_START)
        word_frames = {word.frame for word in window.words}
        for frame, count in enumerate(count_ended(window.words)):
            self.ids.append(AUDIO_TOKEN_ID)
            self.hint(fresh=self.fresh)
            if not window.recalled:
                self.hint(count=count)
            if frame in word_frames and self.audio_end:
                self.look("before", self.audio_end)
        self.write(text.AUDIO_END)
        self.audio_end = len(self.ids) - 1
        self.look("tail", self.audio_end - 1)
        self.fresh = not window.ends_in_speech

    def _hint_at_word(self, window: Window, index: int) -> None:
        voice = window.words[index].voice if index < len(window.words) else None
        last = self.last_voice
        self.hint(count=index + 1, voice=0 if voice is None else 1 + voice)
        if window.recalled:
            return
        self.hint(known=len(self.labelled_at), last=0 if last is None else 1 + last)
        if voice is None:
            self.look("word", self.audio_end)
            return
        frame = window.words[index].frame
        following = [word.frame for word in window.words[index + 1 :]]
        length = max(1, min(frame + 2, FRAMES, *following) - frame)
        self.look("word", self.audio_end - FRAMES + frame, length)
        self.hint(number=self.voices.index(voice))
        for kind, whose in (("last", last), ("same", voice)):
            self.look(kind, self.labelled_at.get(whose, 0))

    def transcribe(self, window: Window, rng: np.random.Generator) -> None:
        taught = not window.recalled
        for index, (_, word, voice) in enumerate(window.words):
            # The server labels a recalled window itself, maybe without need.
            imposed = window.recalled and index == 0 and rng.random() < 0.5
            space = " "
            if imposed or voice != self.last_voice:
                number = self.voices.index(voice)
                for piece in (text.SPEAKER, str(number), ":"):
                    if piece == ":":
                        self.labelled_at.pop(voice, None)
                        self.labelled_at[voice] = len(self.ids) - 1
                    elif taught:
                        self.hint(speaker=number)
                    self._hint_at_word(window, index)
                    self.write(piece, taught=taught)
                space = " " if imposed and rng.random() < 0.5 else ""
            self._hint_at_word(window, index)
            self.write(space + WORDS[word], taught=taught)
        self._hint_at_word(window, len(window.words))
        self.write(text.TEXT_END, taught=taught)


def make_lesson(
    windows: Sequence[Window],
    tokenize: Callable[[str], list[int]],
    context: str,
    gap: int,
    rng: np.random.Generator,
) -> Lesson:
    """`gap` positions are skipped after the context, as if it were that much longer."""
    scribe = _Scribe(tokenize, number_speakers(windows, rng))
    scribe.write(text.prompt(context))
    prompt_length = len(scribe.ids)
    for window in windows:
        scribe.hear(window)
        scribe.transcribe(window, rng)

    positions = np.arange(len(scribe.ids))
    labels = {name: np.full_like(positions, IGNORE) for name in _LABELS}
    for name, values in scribe.labels.items():
        labels[name][list(values)] = list(values.values())
    positions[prompt_length - 1 :] += gap
    latents = np.concatenate([window.latents for window in windows])
    return Lesson(latents, np.array(scribe.ids), positions, labels, scribe.looks)
