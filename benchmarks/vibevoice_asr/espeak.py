# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Speech from libespeak-ng, with the times at which it says that words begin."""

import ctypes
import ctypes.util
from typing import Any

import numpy as np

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


def is_installed() -> bool:
    return ctypes.util.find_library("espeak-ng") is not None


class Synthesizer:
    """The library has one state for a process, so use one of these at a time."""

    def __init__(self) -> None:
        if (name := ctypes.util.find_library("espeak-ng")) is None:
            raise RuntimeError("This needs libespeak-ng: install espeak-ng.")
        self._library = ctypes.CDLL(name)
        self.rate = self._library.espeak_Initialize(_OUTPUT_SYNCHRONOUS, 0, None, 0)
        # Breath noise comes from C's rand(), which PulseAudio reseeds when the
        # library first probes it on an account. 1 is C's own starting seed.
        self._library.srand(1)
        self._pcm = bytearray()
        self._onsets: list[tuple[int, int]] = []
        self._callback = _Callback(self._receive)  # The library keeps no reference.
        self._library.espeak_SetSynthCallback(self._callback)

    def _receive(self, samples: int | None, count: int, events: Any) -> int:
        if samples:
            self._pcm += ctypes.string_at(samples, 2 * count)
        for event in events:
            if event.type == _EVENT_LIST_END:
                break
            if event.type == _EVENT_WORD:
                self._onsets.append((event.text_position - 1, event.audio_position))
        return 0

    def choose_voice(self, voice: str) -> None:
        if self._library.espeak_SetVoiceByName(voice.encode()):
            raise ValueError(f"espeak-ng has no voice {voice!r}.")

    def choose_delivery(self, speed: int, pitch: int) -> None:
        self._library.espeak_SetParameter(_PARAMETER_RATE, speed, 0)
        self._library.espeak_SetParameter(_PARAMETER_PITCH, pitch, 0)

    def say(self, text: str) -> tuple[np.ndarray, list[tuple[int, int]]]:
        """16-bit samples, and each word's index in `text` and start in milliseconds.

        The library reports some pairs, such as "of the", as one word.
        """
        self._pcm, self._onsets = bytearray(), []
        data = text.encode()
        size = ctypes.c_size_t(len(data) + 1)
        if self._library.espeak_Synth(
            data, size, 0, _POSITION_CHARACTER, 0, _CHARACTERS_UTF8, None, None
        ):
            raise RuntimeError(f"espeak-ng failed to say {text!r}.")
        return np.frombuffer(self._pcm, np.int16), self._onsets


def say(text: str, voice: str = "en-us") -> tuple[np.ndarray, int, dict[int, float]]:
    """The samples, their rate, and when each word begins, by its index in `text`."""
    synthesizer = Synthesizer()
    synthesizer.choose_voice(voice)
    pcm, onsets = synthesizer.say(text)
    # A number is several words at one index, and begins with the first of them.
    starts = {index: ms / 1000 for index, ms in reversed(onsets)}
    return (
        pcm.astype(np.float32) / 2**15,
        synthesizer.rate,
        dict(sorted(starts.items())),
    )
