# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How far word and cue starts are from the truth.

Readings whose words have labels are measured in several kinds of noise. For any other
recording the aligner stands in for the truth. Then espeak-ng says the same text, and
every method is measured against the times that it reports.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm
from transformers import pipeline

from vllm.entrypoints.speech_to_text.segments.formats.cues import CueStyle, make_cues
from vllm.entrypoints.speech_to_text.segments.transcript.aligner import CtcAligner
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TimedWord,
)
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.multimodal.media.audio import load_audio

from . import espeak, report, rooms
from .forced_alignment import ForcedAlignment

WHISPER, WHISPER_RATE, WHISPER_S = "openai/whisper-base", 16_000, 30

Method = Callable[[Segment, np.ndarray, int], tuple[TimedWord, ...]]
Starts = dict[int, float]
"""Times, by how many characters other than white space come before them."""


@dataclass(frozen=True)
class Clip:
    segment: Segment
    audio: np.ndarray
    rate: int


def label(recording: Path) -> list[dict[str, Any]]:
    """Whisper's text, with a segment for each piece that it hears at once."""
    audio, _ = load_audio(recording, sr=WHISPER_RATE)
    hear, segments = pipeline("automatic-speech-recognition", WHISPER), []
    for start in range(0, math.ceil(len(audio) / WHISPER_RATE), WHISPER_S):
        piece = audio[start * WHISPER_RATE :][: WHISPER_S * WHISPER_RATE]
        end = start + len(piece) / WHISPER_RATE
        heard: Any = hear(piece)
        segments.append({"start": start, "end": end, "text": heard["text"].strip()})
    return segments


def read_clips(recording: Path, transcript: Path | None) -> list[Clip]:
    audio, rate = load_audio(recording, sr=24_000)
    if transcript:
        items = json.loads(transcript.read_bytes())["segments"]
    else:
        items = label(recording)
    return [
        Clip(
            Segment(item["start"], item["end"], "0", item["text"]),
            audio[round(item["start"] * rate) : round(item["end"] * rate)],
            int(rate),
        )
        for item in items
    ]


def printed(text: str) -> int:
    return len("".join(text.split()))


def speak(text: str, voice: str) -> tuple[Clip, Starts]:
    audio, rate, starts = espeak.say(text, voice)
    clip = Clip(Segment(0, len(audio) / rate, "0", text), audio, rate)
    # The later words of a number are reported at the space after it.
    return clip, {
        printed(text[:at]): start
        for at, start in starts.items()
        if text[at : at + 1].strip()
    }


def by_characters(
    segment: Segment, audio: np.ndarray, rate: int
) -> tuple[TimedWord, ...]:
    """The baseline: every character of the segment takes equally long."""
    words = [word.text for word in estimate_word_times(segment, audio[:0], rate)]
    step = (segment.end - segment.start) / max(1, len(segment.text))
    edges = [segment.start + step * n for n in accumulate(map(len, words), initial=0)]
    return tuple(map(TimedWord, words, edges, edges[1:]))


def time_clips(method: Method, clips: Sequence[Clip]) -> tuple[list[Segment], float]:
    """The timed segments, and the CPU seconds for an hour of audio."""
    before = time.process_time()
    segments = [
        replace(clip.segment, words=method(clip.segment, clip.audio, clip.rate))
        for clip in tqdm(clips, leave=False, disable=None)
    ]
    hours = sum(len(clip.audio) / clip.rate for clip in clips) / 3600
    return segments, (time.process_time() - before) / hours


def word_starts(segment: Segment, aligned_only: bool = False) -> Starts:
    places = accumulate((printed(word.text) for word in segment.words), initial=0)
    return {
        place: word.start
        for place, word in zip(places, segment.words)
        if not (aligned_only and word.estimated)
    }


def cue_starts(segment: Segment) -> Starts:
    cues = make_cues([segment], CueStyle(), labels_in_text=False)
    places = accumulate((printed("".join(cue.lines)) for cue in cues), initial=0)
    return {place: cue.start / 1000 for place, cue in zip(places, cues)}


def compare(
    reference: str,
    truths: Sequence[Starts],
    timed: dict[str, tuple[list[Segment], float]],
) -> list[report.Row]:
    rows = []
    for kind, starts_of in (("Words", word_starts), ("Cues", cue_starts)):
        for contender, (segments, cpu_s) in timed.items():
            errors = [
                abs(start - truth[place])
                for segment, truth in zip(segments, truths)
                for place, start in starts_of(segment).items()
                if place in truth
            ]
            if errors:
                median, p90, worst = np.percentile(errors, [50, 90, 100]).tolist()
                rows.append(
                    {
                        "case": f"{kind}, against {reference}",
                        "contender": contender,
                        "starts": len(errors),
                        "median (s)": median,
                        "90th percentile (s)": p90,
                        "worst (s)": worst,
                        "CPU s / audio hour": cpu_s if kind == "Words" else None,
                    }
                )
    return rows


def in_rooms(
    recordings: Sequence[Path], methods: dict[str, Method], names: Sequence[str]
) -> list[report.Row]:
    """Each reading is one segment."""
    readings = list(map(rooms.Reading.load, recordings))
    rng = np.random.default_rng(0)
    rows = []
    for name in names or rooms.rooms(readings):
        clips, truths = [], []
        for reading in readings:
            others = [other for other in readings if other is not reading] or readings
            heard = rooms.rooms(others)[name](reading, rng)
            text, seconds = " ".join(heard.sentences), len(heard.audio) / rooms.RATE
            clips.append(Clip(Segment(0, seconds, "0", text), heard.audio, rooms.RATE))
            words = text.split()
            places = accumulate(map(len, words), initial=0)
            spoken = [at for at, word in zip(places, words) if word[0] != "["]
            truths.append(dict(zip(spoken, heard.spans[:, 0], strict=True)))
        timed = {key: time_clips(method, clips) for key, method in methods.items()}
        rows += compare(f"labels: {name}", truths, timed)
    return rows


def without_labels(
    clips: Sequence[Clip], methods: dict[str, Method], voice: str
) -> list[report.Row]:
    timed = {name: time_clips(method, clips) for name, method in methods.items()}
    truths = [word_starts(s, aligned_only=True) for s in timed.pop("Aligned")[0]]
    rows = compare("the aligner", truths, timed)
    if espeak.is_installed():
        spoken = [speak(clip.segment.text, voice) for clip in clips]
        clips = [clip for clip, _ in spoken]
        timed = {name: time_clips(method, clips) for name, method in methods.items()}
        rows += compare("espeak-ng", [starts for _, starts in spoken], timed)
    else:
        print("espeak-ng is not installed, so the aligner itself is not measured.")
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, nargs="?")
    parser.add_argument(
        "transcript",
        type=Path,
        nargs="?",
        help="JSON whose `segments` have `start`, `end` and `text`, as verbose_json's. "
        "By default, Whisper writes the text",
    )
    parser.add_argument(
        "--readings", type=Path, nargs="+", default=[], help=rooms.Reading.load.__doc__
    )
    parser.add_argument("--rooms", nargs="+", default=[], help="default: all")
    parser.add_argument("--aligner", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--device", default="cpu", help="of the aligner")
    parser.add_argument("--voice", default="en-us", help="of espeak-ng")
    parser.add_argument(
        "--output", type=Path, default=Path("build/benchmarks/word_times")
    )
    args = parser.parse_args(argv)
    if not (args.recording or args.readings):
        parser.error("Give a recording, or --readings.")

    methods: dict[str, Method] = {
        "By characters": by_characters,
        "Estimated": estimate_word_times,
        "Forced alignment": ForcedAlignment(args.aligner, args.device),
        "Aligned": CtcAligner(args.aligner, args.device).align,
    }
    rows = in_rooms(args.readings, methods, args.rooms) if args.readings else []
    if args.recording:
        clips = read_clips(args.recording, args.transcript)
        rows += without_labels(clips, methods, args.voice)
    names = [path.name for path in (*args.readings, args.recording) if path]
    plotted = ["median (s)", "90th percentile (s)"]
    report.write(args.output, rows, plotted, recording=", ".join(names))


if __name__ == "__main__":
    main()
