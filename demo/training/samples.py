# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rewrites the committed clips: `python -m demo.training.samples`."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from demo import accuracy
from demo.accuracy import Clip

from .vocabulary import MAX_TURNS, VOICES, Script


def _sample() -> Clip:
    """A short exchange, at speeds and pitches that training leaves out."""
    scripts = [
        Script("hello world", VOICES[0], 151, 45),
        Script("seven nine two four", VOICES[1], 161, 55),
        Script("yes go up", VOICES[0], 151, 45),
        Script("stop go left", VOICES[1], 161, 55),
    ]
    return accuracy.converse(scripts, [0.3, 0.6, 0.6, 0.6, 0.4])


def _held_out() -> dict[str, Clip]:
    rng = np.random.default_rng(1)
    clips = {
        f"turns-{turns}{letter}": accuracy.conversation_clip(rng, turns)
        for turns in range(1, MAX_TURNS + 1)
        for letter in "abc"
    }
    clips |= {f"program-{letter}": accuracy.program_clip(rng) for letter in "abcd"}
    clips["program-word"] = accuracy.speak(Script("seven", speed=175, pitch=51))
    clips["silence"] = accuracy.non_speech_clip(rng, "silence", 3)
    for colour in accuracy.NOISE_SLOPES:
        clips[f"noise-{colour}"] = accuracy.non_speech_clip(rng, colour, 2)
    candidates = (accuracy.conversation_clip(rng, MAX_TURNS) for _ in range(40))
    clips["turns-5-long"] = max(candidates, key=lambda clip: len(clip.audio))
    return clips


def _write(clips: dict[str, Clip], format: str, manifest: Path) -> None:
    manifest.parent.mkdir(exist_ok=True)
    references = {}
    for name, clip in clips.items():
        path = manifest.with_name(f"{name}.{format}")
        path.write_bytes(accuracy.encode(*clip.samples(), format))
        references[path.name] = [
            asdict(replace(s, start=round(s.start, 3), end=round(s.end, 3)))
            for s in clip.segments
        ]
    manifest.write_text(json.dumps(references, indent=2) + "\n")


if __name__ == "__main__":
    _write({"sample": _sample()}, "wav", accuracy.HELD_OUT.with_name("sample.json"))
    _write(_held_out(), "flac", accuracy.HELD_OUT / "manifest.json")
