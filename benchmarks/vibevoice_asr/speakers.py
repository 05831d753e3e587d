# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures on real people how well speakers are told by their voices.

    python -m benchmarks.vibevoice_asr.speakers VOICES

Windows are given their true speakers, numbered afresh, so that only the linking is
measured. Whisper's rows go through a server. The constants were chosen with
`--tuning`, which takes every other person of `many/` and four AMI excerpts. Without
it, the benchmark takes the other people and excerpts, and the readers.
"""

import argparse
import asyncio
import io
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import sherpa_onnx
import soundfile
import soxr

from vllm.entrypoints.speech_to_text.segments.audio.windows import Window
from vllm.entrypoints.speech_to_text.segments.speakers.ids import SpeakerIds
from vllm.entrypoints.speech_to_text.segments.speakers.linking import (
    PassEnd,
    SpeakerLinker,
)
from vllm.entrypoints.speech_to_text.segments.speakers.loading import SETTING
from vllm.entrypoints.speech_to_text.segments.speakers.roster import Roster
from vllm.entrypoints.speech_to_text.segments.speakers.voice_model import VoiceModel
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

from .harness import people
from .harness.people import RATE, Meeting, People, SpeakerScore
from .harness.server import SMALL, Server, serve

_NAMES = 50
_REFERENCE_S = 5
# The cosine distances at which the peer stops joining. The best one is reported.
_PEER_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)

Passes = list[tuple[Window, list[Segment]]]
Row = tuple[str, str]


class RememberingModel(VoiceModel):
    """Hears no piece twice, though many trials share it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.vectors: dict[tuple[int, int], np.ndarray] = {}

    def _embed(self, piece: Window) -> np.ndarray:
        key = len(piece.audio), zlib.crc32(piece.audio.tobytes())
        if key not in self.vectors:
            self.vectors[key] = super()._embed(piece)
        return self.vectors[key]


@dataclass
class Material:
    model: VoiceModel
    path: Path
    readers: People
    """Empty while tuning."""
    many: People
    ami: Meeting
    meetings: int
    whisper: str

    def draw(self, rng: np.random.Generator, count: int, readers: bool) -> People:
        pool = self.readers if readers and self.readers else self.many
        return {name: pool[name] for name in rng.choice(list(pool), count, False)}


def into_passes(meeting: Meeting, cuts: Sequence[float]) -> Passes:
    """The windows between the cuts, each with its turns, numbered from 0."""
    passes = []
    for start, end in pairwise([0, *cuts, meeting.whole.end]):
        turns = [turn for turn in meeting.turns if start <= turn.start < end]
        order = list(dict.fromkeys(turn.speaker for turn in turns))
        own = [replace(turn, speaker=str(order.index(turn.speaker))) for turn in turns]
        passes.append((meeting.whole.between(start, end), own))
    return passes


def even_cuts(meeting: Meeting, windows: int) -> list[float]:
    count = len(meeting.turns)
    return [meeting.turns[count * i // windows].start for i in range(1, windows)]


def link(
    model: VoiceModel, passes: Passes, known: Mapping[str, np.ndarray] | None = None
) -> list[Segment]:
    references = {name: Window(audio, RATE) for name, audio in (known or {}).items()}

    async def events(segments: list[Segment]) -> AsyncIterator[Segment | PassEnd]:
        for segment in segments:
            yield segment
        yield PassEnd()

    async def run() -> list[Segment]:
        ids = SpeakerIds(references)
        linker = SpeakerLinker(ids, Roster(model, ids), print)
        for name, sample in references.items():
            await linker.introduce(name, sample)
        return [
            event
            for window, segments in passes
            async for event in linker.link(events(segments), window)
            if isinstance(event, Segment)
        ]

    return asyncio.run(run())


def summary(scores: Sequence[SpeakerScore]) -> str:
    right = sum(s.right for s in scores) / sum(s.covered for s in scores)
    worst = min(s.right / s.covered for s in scores)
    extra = [s.ids - s.people for s in scores]
    if len(scores) == 1:
        return f"{right:.1%}, with {scores[0].ids} ids for {scores[0].people} people"
    return (
        f"{right:.1%} (worst of {len(scores)}: {worst:.1%}), "
        f"with {min(extra):+} to {max(extra):+} ids"
    )


def with_mistakes(rng: np.random.Generator, meeting: Meeting) -> Meeting:
    """One turn in twenty is given to another of the meeting's people."""
    turns, names = list(meeting.turns), sorted({str(t.speaker) for t in meeting.turns})
    for index in rng.choice(len(turns), max(1, round(len(turns) / 20)), replace=False):
        other = rng.choice([name for name in names if name != turns[index].speaker])
        turns[index] = replace(turns[index], speaker=str(other))
    return replace(meeting, turns=turns)


def measure_windows(material: Material) -> Iterator[Row]:
    def noise(rng: np.random.Generator, meeting: Meeting) -> Meeting:
        return people.in_noise(rng, meeting, 10)

    conditions: dict[str, Callable[[np.random.Generator, Meeting], Meeting]] = {
        "clean": lambda rng, meeting: meeting,
        "noise at 10 dB": noise,
        "telephone band": lambda rng, meeting: people.by_telephone(meeting),
        "5% of segments wrong": with_mistakes,
        "all three": lambda rng, m: with_mistakes(
            rng, people.by_telephone(noise(rng, m))
        ),
    }
    for name, spoil in conditions.items():
        scores = []
        for number in range(material.meetings):
            rng = np.random.default_rng(number)
            true = people.make_meeting(rng, material.draw(rng, 2 + number % 3, True))
            given = spoil(rng, true)
            # People of `many/` say too little for twelve windows.
            cuts = even_cuts(given, 12 if material.readers else 3)
            heard = link(material.model, into_passes(given, cuts))
            # What a window had wrong does not count, but the ids that it causes do.
            right = [turn for turn in true.turns if turn in given.turns]
            scores.append(people.score(right, heard))
        yield f"2 to 4 people in windows, {name}", summary(scores)


def measure_crowd(material: Material) -> Iterator[Row]:
    """Five of the twenty speak several times."""
    scores = []
    for number in range(material.meetings):
        rng = np.random.default_rng(number)
        said = []
        for index, (name, (audio,)) in enumerate(material.draw(rng, 20, False).items()):
            turns = people.cut_turns(rng, audio)
            said += [(name, turn) for turn in (turns if index < 5 else turns[:1])]
        meeting = people.join(rng, [said[i] for i in rng.permutation(len(said))])
        heard = link(material.model, into_passes(meeting, even_cuts(meeting, 12)))
        scores.append(people.score(meeting.turns, heard))
    yield "Twenty people in 12 windows", summary(scores)


def measure_names(material: Material) -> Iterator[Row]:
    """Each person speaks alone in a recording, for which fifty names are known."""
    size = _REFERENCE_S * RATE
    clips, later = {}, {}
    for name, utterances in (material.many | material.readers).items():
        *others, longest = sorted(map(people.trim, utterances), key=len)
        if others or len(longest) >= size + 3 * RATE:
            clips[name], later[name] = longest[:size], others or [longest[size:]]
    wrong: dict[str, list[bool]] = {}
    for number in range(max(1, material.meetings // 3)):
        rng = np.random.default_rng(number)
        names = rng.choice(list(clips), _NAMES, replace=False)
        known = {f"Name {name}": clips[name] for name in names}
        for name, utterances in later.items():
            for audio in utterances:
                passes = into_passes(people.join(rng, [(name, audio)]), [])
                given = link(material.model, passes, known)[0].speaker
                if name not in names:
                    trial, is_wrong = "Strangers who get a name", given in known
                else:
                    source = "another" if name in material.readers else "the same"
                    trial = f"Known people missed, with a sample of {source} utterance"
                    is_wrong = given != f"Name {name}"
                wrong.setdefault(trial, []).append(is_wrong)
    for trial, results in sorted(wrong.items()):
        yield trial, f"{np.mean(results):.1%} ({sum(results)} of {len(results)})"


def cluster_by_peer(
    model: VoiceModel, meeting: Meeting, groups: Sequence[Sequence[Segment]]
) -> str:
    """sherpa-onnx's clustering of one vector for each group of segments."""
    speech = (
        np.concatenate([meeting.whole.between(s.start, s.end).audio for s in group])
        for group in groups
    )
    vectors = asyncio.run(model.embed([Window(audio, RATE) for audio in speech]))
    scores = []
    for threshold in _PEER_THRESHOLDS:
        config = sherpa_onnx.FastClusteringConfig(threshold=threshold)
        labels = sherpa_onnx.FastClustering(config)(vectors.astype(np.float32))
        heard = [
            replace(segment, speaker=str(label))
            for group, label in zip(groups, labels)
            for segment in group
        ]
        scores.append(people.score(meeting.turns, heard))
    return summary([max(scores, key=lambda score: score.right)])


def measure_ami(material: Material) -> Iterator[Row]:
    ami, model = material.ami, material.model
    passes = into_passes(ami, range(30, round(ami.whole.end), 30))
    yield "AMI, linked", summary([people.score(ami.turns, link(model, passes))])
    groups = [
        [segment for segment in segments if segment.speaker == speaker]
        for _, segments in passes
        for speaker in sorted({str(segment.speaker) for segment in segments})
    ]
    yield "AMI, linked by sherpa-onnx", cluster_by_peer(model, ami, groups)


def transcribe(server: Server, model: str, meeting: Meeting) -> list[Segment]:
    soundfile.write(file := io.BytesIO(), meeting.audio, RATE, format="FLAC")
    answer = server.client.audio.transcriptions.with_raw_response.create(
        model=model,
        file=("meeting.flac", file.getvalue()),
        response_format="diarized_json",
        language="en",
    ).http_response.json()
    fields = ("start", "end", "speaker", "text")
    return [Segment(*map(segment.get, fields)) for segment in answer["segments"]]


def measure_whisper(material: Material) -> Iterator[Row]:
    name, ami, scores = material.whisper, material.ami, []
    with serve(name, *SMALL, env={SETTING: str(material.path)}) as server:
        for number in range(max(1, material.meetings // 4)):
            rng = np.random.default_rng(number)
            meeting = people.make_meeting(rng, material.draw(rng, 4, True))
            heard = transcribe(server, name, meeting)
            scores.append(people.score(meeting.turns, heard))
        heard = transcribe(server, name, ami)
    for case, results in [
        ("four people", scores),
        ("AMI", [people.score(ami.turns, heard)]),
    ]:
        share = sum(s.covered for s in results) / sum(s.spoken for s in results)
        covered = f". Segments cover {share:.1%} of the speech"
        yield f"Whisper, {case}", summary(results) + covered
    peer = cluster_by_peer(material.model, ami, [[segment] for segment in heard])
    yield "Whisper, AMI, the same segments by sherpa-onnx", peer


def measure_cost(material: Material) -> Iterator[Row]:
    """At VibeVoice-ASR's rate, in windows of five minutes. Speech is used again."""
    rng = np.random.default_rng(0)
    four = material.draw(rng, 4, True)
    seconds = sum(len(audio) for said in four.values() for audio in said) / RATE
    times = int(3600 / seconds) + 1
    hour = people.make_meeting(rng, {name: said * times for name, said in four.items()})
    hour = replace(hour, turns=[turn for turn in hour.turns if turn.end <= 3600])
    hour = replace(hour, audio=hour.audio[: 3600 * RATE])
    passes = [
        (
            Window(
                soxr.resample(w.audio, RATE, 24_000), 24_000, round(w.start * 24_000)
            ),
            s,
        )
        for w, s in into_passes(hour, even_cuts(hour, 12))
    ]
    model, before = VoiceModel(material.path), time.process_time()
    link(model, passes)
    yield "Linking an hour of four people", f"{time.process_time() - before:.1f} CPU-s"


PARTS = {
    "windows": measure_windows,
    "crowd": measure_crowd,
    "names": measure_names,
    "ami": measure_ami,
    "whisper": measure_whisper,
    "cost": measure_cost,
}


def parse_args(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("voices", type=Path, help="see harness/people.py")
    parser.add_argument("--voice-model", type=Path, help="or VOICES/campplus.onnx")
    parser.add_argument("--whisper", default="openai/whisper-base")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--meetings", type=int, default=9, help="for a row of windows")
    parser.add_argument("--tuning", action="store_true")
    return parser.parse_args(argv)


def load_material(args: argparse.Namespace) -> Material:
    readers, many, excerpts = (
        sorted((args.voices / name).glob("*.opus"))
        for name in ("readers", "many", "meetings")
    )
    path = args.voice_model or args.voices / "campplus.onnx"
    return Material(
        RememberingModel(path),
        path,
        {} if args.tuning else people.load_people(readers),
        people.load_people(many[not args.tuning :: 2]),
        people.load_excerpts(excerpts[:4] if args.tuning else excerpts[4:]),
        args.meetings,
        args.whisper,
    )


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_args(argv)
    material = load_material(args)
    print("| Case | Result |\n| --- | --- |")
    for part in args.parts:
        for case, result in PARTS[part](material):
            print(f"| {case} | {result} |", flush=True)


if __name__ == "__main__":
    main()
