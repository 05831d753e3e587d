# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Seeded test audio, and the chat parts that carry it."""

import io
from typing import Any

import numpy as np
import pybase64
import soundfile

RATE = 24000
HOP = 3200


def sound(samples: int, seed: int = 0, level: float = 0.1) -> np.ndarray:
    """A wandering tone in noise, so that no two frames or seeds are alike."""
    rng = np.random.default_rng(seed)
    knots = rng.uniform(100, 3000, 2 + samples // 800)
    hertz = np.interp(np.arange(samples) / 800, np.arange(len(knots)), knots)
    tone = np.sin(2 * np.pi * np.cumsum(hertz) / RATE)
    return (level * (tone + 0.3 * rng.standard_normal(samples))).astype(np.float32)


def encode(
    audio: np.ndarray, rate: int = RATE, format: str = "WAV", subtype: str = "FLOAT"
) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, audio, rate, format=format, subtype=subtype)
    return file.getvalue()


def audio_part(audio: np.ndarray | bytes) -> dict[str, Any]:
    """An `input_audio` part, from samples or from a file's bytes."""
    data = audio if isinstance(audio, bytes) else encode(audio)
    encoded = pybase64.b64encode(data).decode()
    return {"type": "input_audio", "input_audio": {"data": encoded, "format": "wav"}}


def user(*parts: str | bytes | np.ndarray | dict[str, Any]) -> Any:
    """A user message. Strings become text parts, and audio becomes audio parts."""
    content = []
    for part in parts:
        if isinstance(part, str):
            part = {"type": "text", "text": part}
        content.append(part if isinstance(part, dict) else audio_part(part))
    return {"role": "user", "content": content}
