# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Renders phrases with libespeak-ng, which also tells when each word begins."""

import ctypes
import ctypes.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import soxr
from tqdm import tqdm

from .timeline import SAMPLE_RATE, Turn
from .vocabulary import AUDIBLE, VOICES, WORDS, Script, draw_script

# Values from the library's speak_lib.h.
_OUTPUT_SYNCHRONOUS = 2
_EVENT_LIST_END, _EVENT_WORD = 0, 1
_PARAMETER_RATE, _PARAMETER_PITCH = 1, 3
_POSITION_CHARACTER = 1
_CHARACTERS_UTF8 = 1


class _Event(ctypes.Structure):
    _fields_ = [
        ("type", ctypes.c_int),
        ("unique_identifier", ctypes.c_uint),
        ("text_position", ctypes.c_int),
        ("length", ctypes.c_int),
        ("audio_position", ctypes.c_int),
        ("sample", ctypes.c_int),
        ("user_data", ctypes.c_void_p),
        ("id", ctypes.c_void_p),
    ]


_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(_Event)
)


@dataclass(frozen=True)
class Phrase:
    pcm: np.ndarray
    """16-bit samples, without silence at either end."""
    turn: Turn


def find_library() -> str | None:
    return ctypes.util.find_library("espeak-ng")


class _Synthesizer:
    def __init__(self) -> None:
        if (name := find_library()) is None:
            raise RuntimeError("Training needs libespeak-ng: install espeak-ng.")
        self._library = ctypes.CDLL(name)
        self._rate = self._library.espeak_Initialize(_OUTPUT_SYNCHRONOUS, 0, None, 0)
        # Breath noise comes from C's rand(), which PulseAudio reseeds when the
        # library first probes it on an account. 1 is C's own starting seed.
        self._library.srand(1)
        self._pcm = bytearray()
        self._word_onsets: dict[int, int] = {}  # column of the text -> milliseconds
        self._callback = _Callback(self._receive)  # The library keeps no reference.
        self._library.espeak_SetSynthCallback(self._callback)

    def _receive(self, samples: int | None, count: int, events: Any) -> int:
        if samples:
            self._pcm += ctypes.string_at(samples, 2 * count)
        for event in events:
            if event.type == _EVENT_LIST_END:
                break
            if event.type == _EVENT_WORD:
                self._word_onsets[event.text_position - 1] = event.audio_position
        return 0

    def choose_voice(self, voice: str) -> None:
        if self._library.espeak_SetVoiceByName(voice.encode()):
            raise RuntimeError(f"espeak-ng has no voice {voice!r}.")

    def say(self, script: Script) -> Phrase:
        self._pcm, self._word_onsets = bytearray(), {}
        self._library.espeak_SetParameter(_PARAMETER_RATE, script.speed, 0)
        self._library.espeak_SetParameter(_PARAMETER_PITCH, script.pitch, 0)
        text = script.text.encode()
        size = ctypes.c_size_t(len(text) + 1)
        if self._library.espeak_Synth(
            text, size, 0, _POSITION_CHARACTER, 0, _CHARACTERS_UTF8, None, None
        ):
            raise RuntimeError(f"espeak-ng failed to say {script.text!r}.")
        pcm = soxr.resample(np.frombuffer(self._pcm, np.int16), self._rate, SAMPLE_RATE)
        first, last = np.flatnonzero(np.abs(pcm / 2**15) > AUDIBLE)[[0, -1]]

        # A word ends where the next begins. Pairs such as "no one" are reported as
        # one word, so the boundary inside them is interpolated.
        words = script.text.split()
        columns = list(accumulate(len(word) + 1 for word in words))
        onsets = {c: ms * SAMPLE_RATE / 1000 for c, ms in self._word_onsets.items()}
        known = {0: first} | {c: onsets[c] for c in columns[:-1] if c in onsets}
        known[columns[-1]] = last
        ends = np.interp(columns, list(known), list(known.values())) - first
        turn = Turn(
            VOICES.index(script.voice),
            tuple(map(WORDS.index, words)),
            tuple(map(int, ends)),
        )
        return Phrase(pcm[first : last + 1], turn)


def _render(count: int, seed: tuple[int, ...]) -> list[Phrase]:
    rng = np.random.default_rng(seed)
    synthesizer = _Synthesizer()
    phrases = []
    for voice in VOICES:
        synthesizer.choose_voice(voice)
        for _ in tqdm(range(count // len(VOICES)), f"speak {voice}", leave=False):
            phrases.append(synthesizer.say(draw_script(rng, voice, held_out=False)))
    return phrases


def render_phrases(count: int, seed: tuple[int, ...]) -> list[Phrase]:
    """Training phrases, equally many in each voice.

    The library carries oscillator and noise state from one phrase to the next and
    cannot reset it. A fresh process makes the result depend on the seed alone.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_render, count, seed).result()
