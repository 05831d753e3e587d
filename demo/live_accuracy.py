# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures the streaming miniature's accuracy through a server's /v1/realtime.

    python -m demo.live_accuracy --url http://127.0.0.1:8000

The clips and the meeting are those of demo.accuracy and demo.meeting, and are sent
as fast as the server takes them. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import jiwer
import numpy as np
import soxr
from tqdm.asyncio import tqdm
from websockets.exceptions import WebSocketException

from benchmarks.vibevoice_asr.harness.realtime import open_call, packets
from demo import accuracy
from demo.accuracy import Clip
from demo.meeting import make_meeting
from demo.training.vocabulary import MAX_TURNS

MAX_WER = 0.05
MIN_RIGHT_SPEAKER = 0.95
_SESSIONS_AT_ONCE = 8

Segments = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class LiveScore:
    words: int
    word_error_rate: float
    """Where nobody speaks, it is the number of words that were written."""
    right_speaker: float
    """The share of the words spoken that are written, rightly or not, under their
    speaker's number. Speakers are numbered in the order in which they first speak."""

    @property
    def meets_targets(self) -> bool:
        return (
            self.word_error_rate < MAX_WER and self.right_speaker >= MIN_RIGHT_SPEAKER
        )


def _speakers(turns: Iterable[tuple[object, str]]) -> list[str]:
    return [str(speaker) for speaker, text in turns for _ in text.split()]


def score(clips: Sequence[Clip], answers: Sequence[Segments]) -> LiveScore:
    output = jiwer.process_words(
        [" ".join(turn.text for turn in clip.segments) for clip in clips],
        [" ".join(segment["text"] for segment in answer) for answer in answers],
    )
    words = right = 0
    for clip, answer, chunks in zip(clips, answers, output.alignments, strict=True):
        order = list(dict.fromkeys(turn.speaker for turn in clip.segments))
        truth = _speakers((order.index(t.speaker), t.text) for t in clip.segments)
        guess = _speakers((segment["speaker"], segment["text"]) for segment in answer)
        words += len(truth)
        for chunk in chunks:
            pairs = zip(
                truth[chunk.ref_start_idx : chunk.ref_end_idx],
                guess[chunk.hyp_start_idx : chunk.hyp_end_idx],
            )
            right += sum(a == b for a, b in pairs)
    return LiveScore(words, output.wer, right / words if words else 1)


@dataclass(frozen=True)
class Trial:
    """One row of the table. Each clip is a session."""

    name: str
    clips: Sequence[Clip]
    format: str = "audio/pcm"
    keywords: Sequence[str] = ()
    commits_turns: bool = False
    """Whether the client commits in each pause, as one with its own VAD does."""

    async def _transcribe(self, url: str, clip: Clip) -> Segments:
        audio, rate = clip.samples()
        pauses = [(a.end + b.start) / 2 for a, b in pairwise(clip.segments)]
        cuts = [round(pause * rate) for pause in pauses if self.commits_turns]
        settings: dict[str, Any] = {"transcription": {"keywords": self.keywords}}
        if self.commits_turns:
            settings["turn_detection"] = None
        async with open_call(url, self.format, **settings) as call:
            for part in np.split(audio, cuts):
                for packet in packets(part, rate, self.format):
                    await call.append(packet)
                await call.commit()
        return call.received("segment")

    async def run(self, url: str) -> LiveScore:
        places = asyncio.Semaphore(_SESSIONS_AT_ONCE)

        async def transcribe(clip: Clip) -> Segments:
            async with places:
                return await self._transcribe(url, clip)

        answers = await tqdm.gather(
            *map(transcribe, self.clips), desc=self.name, leave=False, disable=None
        )
        return score(self.clips, answers)


def _through_16_khz(clip: Clip) -> Clip:
    audio = soxr.resample(*clip.samples(), 16_000).clip(-1, 1)
    return replace(clip, audio=accuracy.encode(audio, 16_000), format="wav")


def make_trials(
    talks: Sequence[Clip], meetings: Sequence[Clip], empty: Sequence[Clip]
) -> list[Trial]:
    return [
        Trial("Conversations", talks),
        Trial("With keywords", talks, keywords=accuracy.CONTEXT.split(", ")),
        Trial("At -20 dB", list(map(accuracy.quieter, talks))),
        Trial("From 16 kHz", list(map(_through_16_khz, talks))),
        Trial("G.711 μ-law", talks, "audio/pcmu"),
        Trial("G.711 A-law", talks, "audio/pcma"),
        Trial("Meetings", meetings),
        Trial("Meetings, a commit after each turn", meetings, commits_turns=True),
        Trial("Silence and noise", empty),
    ]


def _row(trial: Trial, result: LiveScore) -> str:
    cells = [f"{result.word_error_rate:.0f} words", ""]
    if result.words:
        cells = [f"{result.word_error_rate:.2%}", f"{result.right_speaker:.1%}"]
    verdict = "met" if result.meets_targets else "MISSED"
    return f"| {' | '.join([trial.name, str(result.words), *cells, verdict])} |"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m demo.live_accuracy",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--url", required=True, help="the server's address")
    parser.add_argument("--clips", type=int, default=50, help="in each row (50)")
    parser.add_argument("--meetings", type=int, default=2, help="in each row (2)")
    parser.add_argument("--minutes", type=float, default=10, help="of a meeting (10)")
    parser.add_argument("--seed", type=int, default=0, help="of the clips (0)")
    args = parser.parse_args(argv)
    if min(args.clips, args.meetings, args.minutes) <= 0:
        parser.error("--clips, --meetings and --minutes must be above 0")
    if not shutil.which("espeak-ng"):
        parser.error("the espeak-ng program makes the clips, and is not installed")

    rng = np.random.default_rng(args.seed)
    kinds = ["silence", *accuracy.NOISE_SLOPES]
    trials = make_trials(
        [accuracy.conversation_clip(rng, 1 + i % MAX_TURNS) for i in range(args.clips)],
        [make_meeting(rng, 60 * args.minutes) for _ in range(args.meetings)],
        [accuracy.non_speech_clip(rng, kind, s) for kind in kinds for s in (0.5, 60)],
    )
    url = args.url.rstrip("/").removesuffix("/v1")
    print("| Sessions | Words | WER | Right speaker | Targets |\n|---|---|---|---|---|")
    met = True
    for trial in trials:
        try:
            result = asyncio.run(trial.run(url))
        except (OSError, RuntimeError, WebSocketException) as error:
            parser.exit(2, f"A session with {url} failed: {error}\n")
        print(_row(trial, result), flush=True)
        met &= result.meets_targets
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
