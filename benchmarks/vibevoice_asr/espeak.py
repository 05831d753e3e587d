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


def say(text: str, voice: str = "en-us") -> tuple[np.ndarray, int, dict[int, float]]:
    """The samples, their rate, and when each word begins, by its index in `text`.

    The library reports some pairs, such as "of the", as one word.
    """
    library = ctypes.CDLL(ctypes.util.find_library("espeak-ng"))
    rate = library.espeak_Initialize(_OUTPUT_SYNCHRONOUS, 0, None, 0)
    if library.espeak_SetVoiceByName(voice.encode()):
        raise ValueError(f"espeak-ng has no voice {voice!r}.")
    pcm = bytearray()
    starts: dict[int, float] = {}

    @_Callback
    def receive(samples: int | None, count: int, events: Any) -> int:
        if samples:
            pcm.extend(ctypes.string_at(samples, 2 * count))
        for event in events:
            if event.type == _EVENT_LIST_END:
                break
            if event.type == _EVENT_WORD:
                starts.setdefault(event.text_position - 1, event.audio_position / 1000)
        return 0

    library.espeak_SetSynthCallback(receive)
    data = text.encode()
    size = ctypes.c_size_t(len(data) + 1)
    if library.espeak_Synth(
        data, size, 0, _POSITION_CHARACTER, 0, _CHARACTERS_UTF8, None, None
    ):
        raise RuntimeError(f"espeak-ng failed to say {text!r}.")
    return np.frombuffer(pcm, np.int16).astype(np.float32) / 2**15, rate, starts
