# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Speakers told by their voices, on people who read aloud."""

import json

import numpy as np
import pybase64
import pytest

from benchmarks.vibevoice_asr import speakers as benchmark
from benchmarks.vibevoice_asr.harness import people
from vllm.entrypoints.speech_to_text.segments.speakers.voice_model import VoiceModel
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

from .test_whisper import RATE, answer, post, wav

DIARIZED = {"response_format": "diarized_json", "language": "en"}


@pytest.fixture(scope="module")
def readers(shared):
    return people.load_people(shared.glob("voices/readers/*.opus"))


@pytest.fixture(scope="module")
def meeting(readers):
    """Three people for about 50 s, which is two of Whisper's windows."""
    said = {name: readers[name][3:6] for name in list(readers)[:3]}
    return people.make_meeting(np.random.default_rng(0), said)


def segments(result):
    return [
        Segment(s["start"], s["end"], s["speaker"], s["text"])
        for s in result["segments"]
    ]


@pytest.mark.parametrize("is_poor", [False, True], ids=["clean", "noisy telephone"])
def test_windows_are_linked(shared, meeting, is_poor):
    if is_poor:
        noisy = people.in_noise(np.random.default_rng(0), meeting, 10)
        meeting = people.by_telephone(noisy)
    passes = benchmark.into_passes(meeting, benchmark.even_cuts(meeting, 4))
    heard = benchmark.link(VoiceModel(shared / "voices/campplus.onnx"), passes)
    score = people.score(meeting.turns, heard)
    assert (score.right, score.ids) == (score.spoken, 3)


def test_whisper_gets_speakers_and_a_stream_gets_the_same(whisper_server, meeting):
    whole = answer(whisper_server, meeting.audio, **DIARIZED)
    score = people.score(meeting.turns, segments(whole))
    assert score.right > 0.95 * score.covered > 0.75 * score.spoken
    assert (score.ids, whole["warnings"]) == (3, [])
    lines = post(whisper_server, meeting.audio, stream=True, **DIARIZED).text
    events = [json.loads(line[6:]) for line in lines.split("\n\n") if "{" in line]
    streamed = {"segments": [event for event in events if "speaker" in event]}
    assert segments(streamed) == segments(whole)


def test_max_speakers_holds_for_whisper(whisper_server, meeting):
    result = answer(whisper_server, meeting.audio, max_speakers=2, **DIARIZED)
    assert {segment["speaker"] for segment in result["segments"]} == {"0", "1"}


def test_of_fifty_names_people_get_their_own_and_a_stranger_none(
    whisper_server, shared, readers, meeting
):
    ada, grace, stranger, _ = readers
    absent = people.load_people(sorted(shared.glob("voices/many/*.opus"))[:60])
    clips = {"Ada": readers[ada][0], "Grace": readers[grace][0]}
    clips |= {f"Reader {n}": a for n, (a,) in absent.items() if len(a) > 5 * RATE}
    clips = dict(list(clips.items())[:50])
    urls = [
        "data:audio/wav;base64," + pybase64.b64encode(wav(a[: 5 * RATE])).decode()
        for a in clips.values()
    ]
    known = {"known_speaker_names[]": list(clips), "known_speaker_references[]": urls}
    heard = segments(answer(whisper_server, meeting.audio, **known, **DIARIZED))
    assert len(urls) == 50 and {s.speaker for s in heard} == {"Ada", "Grace", "0"}
    for person, name in [(ada, "Ada"), (grace, "Grace"), (stranger, "0")]:
        turns = [turn for turn in meeting.turns if turn.speaker == person]
        score = people.score(turns, [s for s in heard if s.speaker == name])
        assert score.right > 0.7 * score.spoken


def test_the_score_pairs_ids_with_people_and_leaves_out_overlap():
    def said(*turns):
        return [Segment(start, end, speaker, "") for start, end, speaker in turns]

    true = said((0, 10, "a"), (8, 20, "b"))
    heard = said((0, 12, "1"), (12, 15, "0"), (15, 17, "2"), (17, 18, None))
    assert people.score(true, heard) == people.SpeakerScore(11, 16, 18, 3, 2)
