# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures the miniature on long recordings, through a running server.

    python -m demo.meeting --url http://127.0.0.1:8000

The meeting has three voices, which say held-out phrases. The second leaves after
a fifth of it and returns for the last fifth. The third joins after a third.
"""

import argparse
import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import openai
import pybase64

from demo import accuracy
from demo.accuracy import RATE, Clip, Segment
from demo.training.vocabulary import VOICES, draw_script

NAMES = ("First voice", "Second voice", "Third voice")
MAX_WER = 0.02
MIN_RIGHT_SPEAKER = 0.98


def _present(progress: float) -> list[int]:
    second = progress < 1 / 5 or progress > 4 / 5
    return [0, *[1] * second, *[2] * (progress > 1 / 3)]


def make_meeting(
    rng: np.random.Generator,
    seconds: float,
    present: Callable[[float], Sequence[int]] = _present,
) -> Clip:
    """Its speakers are indices into `VOICES`, as `present` allows along the way."""
    parts, segments = [np.zeros(RATE // 2)], []
    now = 0.5
    while now < seconds:
        voice = int(rng.choice(present(now / seconds)))
        script = draw_script(rng, VOICES[voice], held_out=True)
        turn = accuracy.converse([script], [0, rng.uniform(0.3, 1)])
        segments.append(Segment(now, now + turn.segments[0].end, voice, script.text))
        parts.append(turn.samples()[0])
        now += len(parts[-1]) / RATE
    return Clip(accuracy.encode(np.concatenate(parts)), "wav", tuple(segments))


def make_call(rng: np.random.Generator, seconds: float) -> Clip:
    """Two meetings at once, one on each channel. Speakers 3 to 5 are the second's."""
    left, right = make_meeting(rng, seconds), make_meeting(rng, seconds)
    channels = [left.samples()[0], right.samples()[0]]
    audio = np.zeros((max(map(len, channels)), 2))
    for index, samples in enumerate(channels):
        audio[: len(samples), index] = samples
    others = [replace(s, speaker=s.speaker + len(VOICES)) for s in right.segments]
    return Clip(accuracy.encode(audio), "wav", (*left.segments, *others))


def make_references(rng: np.random.Generator) -> list[str]:
    """A data URL of each voice."""
    urls: list[str] = []
    while len(urls) < len(VOICES):
        clip = accuracy.speak(draw_script(rng, VOICES[len(urls)], held_out=True))
        if clip.segments[0].end > 2:
            urls.append(
                f"data:audio/wav;base64,{pybase64.b64encode(clip.audio).decode()}"
            )
    return urls


@dataclass(frozen=True)
class MeetingScore:
    word_error_rate: float
    right_speaker: float
    """The share of turns whose longest-overlapping segment has the right speaker."""
    median_time_error: float
    speakers: int

    @property
    def meets_targets(self) -> bool:
        return (
            self.word_error_rate < MAX_WER
            and self.right_speaker >= MIN_RIGHT_SPEAKER
            and self.median_time_error < accuracy.MAX_TIME_ERROR
        )


def score(clip: Clip, answer: dict[str, Any], named: bool = False) -> MeetingScore:
    """Without names, a voice's right id is the one that its first turn got."""
    heard = answer["segments"]
    ids = dict(enumerate(NAMES)) if named else {}
    references, hypotheses, right = [], [], []
    time_errors: list[float] = []
    for channel in sorted({turn.speaker // len(VOICES) for turn in clip.segments}):
        turns = [t for t in clip.segments if t.speaker // len(VOICES) == channel]
        own = [s for s in heard if s.get("channel", 0) == channel]
        references.append(" ".join(turn.text for turn in turns))
        hypotheses.append(" ".join(s["text"] for s in own))
        for turn in turns:
            overlaps = [
                min(turn.end, s["end"]) - max(turn.start, s["start"]) for s in own
            ]
            if max(overlaps, default=0) <= 0:
                right.append(False)
                time_errors += math.inf, math.inf
                continue
            match = own[int(np.argmax(overlaps))]
            if turn.speaker not in ids and match["speaker"] not in ids.values():
                ids[turn.speaker] = match["speaker"]
            right.append(ids.get(turn.speaker) == match["speaker"])
            time_errors += (
                abs(turn.start - match["start"]),
                abs(turn.end - match["end"]),
            )
    return MeetingScore(
        jiwer.wer(references, hypotheses),
        statistics.fmean(right),
        statistics.median(time_errors),
        len({s["speaker"] for s in heard}),
    )


def transcribe(client: openai.OpenAI, clip: Clip, **fields: Any) -> dict[str, Any]:
    response = client.audio.transcriptions.with_raw_response.create(
        model=client.models.list().data[0].id,
        file=(f"meeting.{clip.format}", clip.audio),
        response_format="diarized_json",
        extra_body=fields,
    )
    return dict(response.http_response.json())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m demo.meeting",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--url", required=True, help="the server's address")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="write the meeting to this WAV file, "
                        "and its reference transcript beside it")  # fmt: skip
    args = parser.parse_args(argv)

    rng = np.random.default_rng(args.seed)
    meeting = make_meeting(rng, 60 * args.minutes)
    if args.save:
        args.save.write_bytes(meeting.audio)
        turns = [asdict(turn) for turn in meeting.segments]
        args.save.with_suffix(".json").write_text(json.dumps(turns, indent=1))
    known = {
        "known_speaker_names": NAMES,
        "known_speaker_references": make_references(rng),
    }
    trials: list[tuple[str, Clip, dict[str, Any]]] = [
        ("Meeting", meeting, {}),
        ("With known speakers", meeting, known),
        (
            "Two channels at once",
            make_call(rng, 60 * args.minutes),
            {"multichannel": True},
        ),
    ]

    url = args.url.rstrip("/").removesuffix("/v1") + "/v1"
    client = openai.OpenAI(base_url=url, api_key="none", timeout=None)
    print(
        "| Recording | Turns | WER | Right speaker | Speakers | Time error | Targets |"
    )
    print("|---|---|---|---|---|---|---|")
    met = True
    for name, clip, fields in trials:
        result = score(clip, transcribe(client, clip, **fields), fields is known)
        print(
            f"| {name} | {len(clip.segments)} | {result.word_error_rate:.2%} "
            f"| {result.right_speaker:.1%} | {result.speakers} "
            f"| {result.median_time_error:.3f} s "
            f"| {'met' if result.meets_targets else 'MISSED'} |",
            flush=True,
        )
        met &= result.meets_targets
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
