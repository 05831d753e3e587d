# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recordings, and the transcripts that a stand-in for the model gives them."""

from pathlib import Path

import numpy as np
import soundfile

VERSION_1 = Path(__file__).parents[1] / "segments/saved/version_1.json"


def record(path, take=1, seconds=6):
    """Each take is a constant sample of its own."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        samples = np.full(seconds * 100, take, np.int16)
        soundfile.write(file, samples, 100, format="WAV")


def answer(file, fields=()):
    """It tells the take and the fields. The model fails on a stretch of take 13."""
    samples, rate = soundfile.read(file, dtype="int16")
    asked = [name for name in fields if not name.startswith("known_speaker_ref")]
    lines = [f"Take {samples[0]}.", f"With {' and '.join(asked) or 'nothing'}."]
    segments = [
        {"start": 2 * n, "end": 2 * n + 2, "speaker": str(n), "text": line}
        for n, line in enumerate(lines)
    ]
    if samples[0] == 13:
        gap = "[Not transcribed 00:00:04 to 00:00:06]"
        segments.append({"start": 4, "end": 6, "speaker": "", "text": gap})
    return {"duration": len(samples) / rate, "segments": segments}
