# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures the miniature's accuracy through a running server.

    python -m demo.accuracy --url http://127.0.0.1:8000

The clips are spoken by the espeak-ng program, at speeds and pitches and in word
sequences that training leaves out. The exit status is 1 if a target is missed.
"""

import argparse
import io
import json
import math
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import openai
import pybase64
import soundfile
import soxr
from tqdm import tqdm

from demo.training.vocabulary import (
    AUDIBLE,
    MAX_SECONDS,
    MAX_TURNS,
    VOICES,
    Script,
    draw_script,
)

HELD_OUT = Path(__file__).parent / "heldout"
RATE = 22_050
"""espeak-ng's sample rate."""
NOISE_SLOPES = {"white": 0, "pink": 1, "brown": 2}
"""The power of each colour falls with this power of the frequency."""
CONTEXT = "Kubernetes, Dr. Müller, 東京, seven, stop, Q3 2025"

MAX_CONVERSATION_WER = 0.02
MAX_PROGRAM_WER = 0.05
MIN_VALID_JSON = 0.99
MIN_RIGHT_SPEAKER = 0.95
MAX_TIME_ERROR = 0.15


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    speaker: int
    text: str


@dataclass(frozen=True)
class Clip:
    audio: bytes
    """A whole audio file."""
    format: str
    segments: tuple[Segment, ...]
    """The reference transcript."""

    def samples(self) -> tuple[np.ndarray, int]:
        return soundfile.read(io.BytesIO(self.audio))


def encode(samples: np.ndarray, rate: int = RATE, format: str = "wav") -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format)
    return file.getvalue()


def speak(script: Script) -> Clip:
    """The file that the espeak-ng program writes, untouched."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.wav")
        options = ["-v", script.voice, "-s", str(script.speed), "-p", str(script.pitch)]
        subprocess.run(["espeak-ng", *options, "-w", path, script.text], check=True)
        samples, rate = soundfile.read(path)
        start, end = (
            np.flatnonzero(np.abs(samples) > AUDIBLE)[[0, -1]] / rate
        ).tolist()
        return Clip(path.read_bytes(), "wav", (Segment(start, end, 0, script.text),))


def converse(scripts: Sequence[Script], pauses: Sequence[float]) -> Clip:
    """One turn for each script. `pauses` are the seconds before, between and after."""
    parts = [np.zeros(round(pauses[0] * RATE))]
    speakers: dict[str, int] = {}
    segments = []
    for script, pause in zip(scripts, pauses[1:], strict=True):
        spoken = speak(script)
        (turn,) = spoken.segments
        speech = spoken.samples()[0][round(turn.start * RATE) : round(turn.end * RATE)]
        start = sum(map(len, parts)) / RATE
        speaker = speakers.setdefault(script.voice, len(speakers))
        segments.append(Segment(start, start + len(speech) / RATE, speaker, turn.text))
        parts += [speech, np.zeros(round(pause * RATE))]
    return Clip(encode(np.concatenate(parts)), "wav", tuple(segments))


def _held_out_script(rng: np.random.Generator) -> Script:
    return draw_script(rng, str(rng.choice(VOICES)), held_out=True)


def program_clip(rng: np.random.Generator) -> Clip:
    """One held-out phrase, untrimmed."""
    return speak(_held_out_script(rng))


def conversation_clip(rng: np.random.Generator, turns: int) -> Clip:
    """Held-out phrases in random voices, `MAX_SECONDS` long at most."""
    if not 1 <= turns <= MAX_TURNS:
        raise ValueError(f"A conversation has 1 to {MAX_TURNS} turns, not {turns}.")
    while True:
        before, after = rng.uniform(0, 1, 2)
        pauses = [before, *rng.uniform(0.3, 1, turns - 1), after]
        clip = converse([_held_out_script(rng) for _ in range(turns)], pauses)
        if clip.segments[-1].end + after <= MAX_SECONDS:
            return clip


def non_speech_clip(rng: np.random.Generator, kind: str, seconds: float) -> Clip:
    """`kind` is "silence" or a key of `NOISE_SLOPES`."""
    samples = np.zeros(round(seconds * RATE))
    if kind != "silence":
        spectrum = np.fft.rfft(rng.standard_normal(len(samples)))
        spectrum /= np.arange(1, len(spectrum) + 1) ** (NOISE_SLOPES[kind] / 2)
        samples = np.fft.irfft(spectrum, len(samples))
        samples *= 0.3 / np.abs(samples).max()
    return Clip(encode(samples), "wav", ())


def as_stereo_mp3(clip: Clip, rate: int = 16_000) -> Clip:
    mono = soxr.resample(*clip.samples(), rate)
    return Clip(encode(np.stack([mono, mono], 1), rate, "mp3"), "mp3", clip.segments)


def quieter(clip: Clip, decibels: float = 20) -> Clip:
    samples, rate = clip.samples()
    return replace(
        clip, audio=encode(samples / 10 ** (decibels / 20), rate, clip.format)
    )


def load_clips(manifest: Path = HELD_OUT / "manifest.json") -> dict[str, Clip]:
    """The committed clips, by their file names without the suffix."""
    clips = {}
    for name, segments in json.loads(manifest.read_text()).items():
        path = manifest.parent / name
        reference = tuple(Segment(**segment) for segment in segments)
        clips[path.stem] = Clip(path.read_bytes(), path.suffix[1:], reference)
    return clips


def parse(answer: str) -> list[Segment] | None:
    """The answer's segments, or None unless it is JSON of exactly the right shape."""
    try:
        items = json.loads(answer)
    except json.JSONDecodeError:
        return None
    if not isinstance(items, list):
        return None
    segments = []
    for item in items:
        match item:
            case {
                "Start": int(start) | float(start),
                "End": int(end) | float(end),
                "Speaker": int(speaker),
                "Content": str(text),
                **others,
            } if not others:
                segments.append(Segment(start, end, speaker, text))
            case _:
                return None
    return segments


@dataclass(frozen=True)
class Score:
    word_error_rate: float
    valid_json: float
    """The share of answers that `parse` accepts. The others count as empty."""
    right_speaker: float
    """The share of segments, paired in order. One without a partner is wrong."""
    median_time_error: float
    """Seconds, over starts and ends. A segment without a partner is infinitely off."""
    exact: float
    """The share of answers with every segment's words and speaker right."""


def score(clips: Sequence[Clip], answers: Sequence[str]) -> Score:
    references, hypotheses = [], []
    valid, exact, speakers = [], [], []
    time_errors: list[float] = []
    for clip, answer in zip(clips, answers, strict=True):
        parsed = parse(answer)
        heard = parsed or []
        references.append(" ".join(segment.text for segment in clip.segments))
        hypotheses.append(" ".join(segment.text for segment in heard))
        valid.append(parsed is not None)
        exact.append(
            parsed is not None
            and [(s.speaker, s.text) for s in heard]
            == [(s.speaker, s.text) for s in clip.segments]
        )
        for truth, guess in zip_longest(clip.segments, heard):
            if truth and guess:
                speakers.append(truth.speaker == guess.speaker)
                time_errors += (
                    abs(truth.start - guess.start),
                    abs(truth.end - guess.end),
                )
            else:
                speakers.append(False)
                time_errors += math.inf, math.inf
    return Score(
        word_error_rate=jiwer.wer(references, hypotheses),
        valid_json=statistics.fmean(valid),
        right_speaker=statistics.fmean(speakers or [True]),
        median_time_error=statistics.median(time_errors or [0.0]),
        exact=statistics.fmean(exact),
    )


def messages(clip: Clip, context: str = "") -> list[Any]:
    """The chat that asks for the clip's transcript."""
    audio = {"data": pybase64.b64encode_as_string(clip.audio), "format": clip.format}
    parts: list[Any] = [{"type": "input_audio", "input_audio": audio}]
    if context:
        parts.append({"type": "text", "text": context})
    return [{"role": "user", "content": parts}]


def transcribe(client: openai.OpenAI, model: str, clip: Clip, context: str = "") -> str:
    """The model's raw, greedy answer."""
    completion = client.chat.completions.create(
        model=model, messages=messages(clip, context), temperature=0, max_tokens=256
    )
    return completion.choices[0].message.content or ""


@dataclass(frozen=True)
class Trial:
    """One row of the table."""

    name: str
    clips: list[Clip]
    max_word_error_rate: float
    context: str = ""

    def is_met_by(self, result: Score) -> bool:
        return (
            result.word_error_rate <= self.max_word_error_rate
            and result.valid_json >= MIN_VALID_JSON
            and result.right_speaker >= MIN_RIGHT_SPEAKER
            and result.median_time_error <= MAX_TIME_ERROR
        )


def make_trials(count: int, seed: int) -> list[Trial]:
    rng = np.random.default_rng(seed)
    talks = [conversation_clip(rng, 1 + i % MAX_TURNS) for i in range(count)]
    phrases = [program_clip(rng) for _ in range(count)]
    kinds = ["silence", *NOISE_SLOPES]
    seconds = np.geomspace(0.05, MAX_SECONDS, count)
    empty = [non_speech_clip(rng, kinds[i % 4], s) for i, s in enumerate(seconds)]
    return [
        Trial("Conversations", talks, MAX_CONVERSATION_WER),
        Trial("Conversations, with hotwords", talks, MAX_CONVERSATION_WER, CONTEXT),
        Trial("`espeak-ng`, WAV", phrases, MAX_PROGRAM_WER),
        Trial("`espeak-ng`, MP3", list(map(as_stereo_mp3, phrases)), MAX_PROGRAM_WER),
        Trial("`espeak-ng`, -20 dB", list(map(quieter, phrases)), MAX_PROGRAM_WER),
        Trial("Silence and noise", empty, 0),
    ]


def _row(trial: Trial, result: Score) -> str:
    has_speech = any(clip.segments for clip in trial.clips)
    cells = [
        trial.name,
        f"{result.word_error_rate:.2%}" if has_speech else "",
        f"{result.valid_json:.1%}",
        f"{result.right_speaker:.1%}" if has_speech else "",
        f"{result.median_time_error:.3f} s" if has_speech else "",
        f"{result.exact:.1%}",
        "met" if trial.is_met_by(result) else "MISSED",
    ]
    return f"| {' | '.join(cells)} |"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m demo.accuracy",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--url", required=True, help="the server's address")
    parser.add_argument("--api-key", default="none", help="if the server wants one")
    parser.add_argument("--clips", type=int, default=200, help="in each row (200)")
    parser.add_argument("--seed", type=int, default=0, help="of the clips (0)")
    args = parser.parse_args(argv)
    if args.clips < 1:
        parser.error("--clips must be at least 1")
    if not shutil.which("espeak-ng"):
        parser.error("the espeak-ng program makes the clips, and is not installed")

    url = args.url.rstrip("/").removesuffix("/v1") + "/v1"
    client = openai.OpenAI(base_url=url, api_key=args.api_key)
    try:
        model = client.models.list().data[0].id
    except openai.APIError as error:
        parser.error(f"cannot list the models at {url}: {error}")

    print("| Clips | WER | Valid JSON | Speaker | Time error | All right | Targets |")
    print("|---|---|---|---|---|---|---|")
    met = True
    with ThreadPoolExecutor(16) as pool:
        for trial in make_trials(args.clips, args.seed):
            ask = partial(transcribe, client, model, context=trial.context)
            answers = pool.map(ask, trial.clips)
            progress = tqdm(answers, trial.name, args.clips, leave=False, disable=None)
            result = score(trial.clips, list(progress))
            print(_row(trial, result), flush=True)
            met &= trial.is_met_by(result)
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
