# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What was not transcribed shows in its place, until it is typed in."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
import srt
import webvtt

from vllm.entrypoints.speech_to_text.jobs.payloads import write_answer
from vllm.entrypoints.speech_to_text.jobs.protocol import ContentQuery, Job
from vllm.entrypoints.speech_to_text.segments.passes.prediction import read_prediction
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    ScoredToken,
    Segment,
    TextDelta,
)
from vllm.multimodal.media.audio_stream import AudioWarning

pytestmark = pytest.mark.skip_global_cleanup

FORMATS = ["json", "txt", "srt", "vtt"]
SAVED = Path(__file__).with_name("saved")
GAP = "[Not transcribed 00:10:12 to 00:10:40]"
SAID = [Segment(600, 612, "0", "Before."), Segment(640, 650, "0", "After.")]
LOOP = AudioWarning("loop", "It looped.", 612.4, 639.5)


def transcribe(*warnings, segments=SAID):
    """A result, and what its stream sends."""
    result, sent = SavedTranscript(duration=700, has_logprobs=True), []
    for warning in warnings:
        result.warn(warning, "repetition" if warning.code == "loop" else "stop")
    for segment in segments:
        tokens = (ScoredToken(segment.text, -1),)
        sent += result.add(TextDelta(segment.text, 0, tokens))
        sent += result.add(replace(segment, tokens=tokens))
    return result, sent + result.add_last_gaps()


def texts(transcript):
    return [segment.text for segment in transcript.segments]


@pytest.fixture
def answer():
    return json.loads((SAVED / "version_1_gaps.json").read_bytes())


def test_every_format_shows_a_gap_in_its_place_with_no_speaker():
    result, _ = transcribe(LOOP)
    assert result.text == f"Before. {GAP} After."
    assert result.format("txt") == (
        f"[00:10:00] Speaker 0: Before.\n\n{GAP}\n\n[00:10:40] Speaker 0: After.\n"
    )
    _, cue, after = srt.parse(result.format("srt"))
    times = cue.start.total_seconds(), cue.end.total_seconds()
    assert (times, cue.content, after.content) == (
        (612.4, 639.5),
        GAP,
        "Speaker 0: After.",
    )
    cue = webvtt.from_string(result.format("vtt"))[1]
    assert (cue.text, cue.voice) == (GAP, None)
    saved = json.loads(result.format("json"))
    assert saved["gaps"] == [{"start": 612.4, "end": 639.5}]
    assert [s["speaker"] for s in saved["segments"]] == ["0", "", "0"]
    assert result.speakers == ["0"]


@pytest.mark.parametrize(
    ("code", "start", "end", "shown"),
    [
        ("broken_off", 0, 2, ["[Not transcribed 00:00:00 to 00:00:02]", 0, 1]),
        ("damaged_audio", 612, 640, [0, GAP, 1]),
        ("not_finite", 612, 640, [0, GAP, 1]),
        ("truncated_audio", 700, None, [0, 1, "[Not transcribed 00:11:40 to the end]"]),
        ("not_read", 700, None, [0, 1, "[Not transcribed 00:11:40 to the end]"]),
        # One lost packet holds no word.
        ("damaged_audio", 620, 620.026, [0, 1]),
        ("past_the_end", 700, 700, [0, 1]),
        ("silent_audio", None, None, [0, 1]),
    ],
)
def test_which_warnings_are_gaps(code, start, end, shown):
    result, _ = transcribe(AudioWarning(code, "Why.", start, end))
    assert texts(result) == [SAID[s].text if s in (0, 1) else s for s in shown]
    assert len(result.gaps) == len(shown) - 2
    again = SavedTranscript.from_json(result.format("json"))
    assert again.format("json") == result.format("json")


def test_gaps_that_touch_are_one_unless_their_channels_differ():
    halves = [("loop", "A", 612, 620), ("broken_off", "B", 620, 640)]
    result, _ = transcribe(*(AudioWarning(*half) for half in halves))
    assert texts(result) == ["Before.", GAP, "After."]
    result, _ = transcribe(*(replace(LOOP, message=f"Channel {n}: A") for n in (1, 0)))
    assert [gap.channel for gap in result.gaps] == [0, 1]


@pytest.mark.parametrize(
    ("start", "end", "channel", "place"),
    [(613, 615, 0, 1), (612.4, 645, 0, 1), (639, 645, 0, 0), (613, 615, 1, 0)],
)
def test_a_gap_follows_what_the_model_wrote_of_it(start, end, channel, place):
    said = [Segment(start, end, "0", "Words.", channel=channel)]
    result, _ = transcribe(replace(LOOP, message="Channel 0: A"), segments=said)
    assert texts(result).index(GAP) == place


def test_a_gap_takes_no_time_from_the_cues_of_speech_beside_it():
    said = [Segment(620, 622, None, "On the other channel.", channel=1)]
    result, _ = transcribe(replace(LOOP, message="Channel 0: A"), segments=said)
    _, cue = srt.parse(result.format("srt"))
    assert (cue.start.total_seconds(), cue.end.total_seconds()) == (620, 622)


@pytest.mark.parametrize("seed", range(20))
def test_deltas_tokens_and_words_join_to_the_text(seed):
    rng = random.Random(seed)
    lost = sorted(rng.sample(range(0, 20, 2), 4))
    said = [
        Segment(t, t + 1, "0", rng.choice(["Yes.", "你好。"]))
        for t in range(20)
        if t not in lost
    ]
    warnings = [AudioWarning("loop", "", t, t + 1) for t in rng.sample(lost, 4)]
    result, sent = transcribe(*warnings, segments=said)
    assert [s.start for s in result.segments] == list(range(20))
    assert [gap.start for gap in result.gaps] == lost
    assert [event for event in sent if isinstance(event, Segment)] == result.segments
    deltas = [event for event in sent if isinstance(event, TextDelta)]
    assert "".join(delta.text for delta in deltas) == result.text
    assert [delta.text.strip() for delta in deltas] == texts(result)
    assert "".join(t.text for delta in deltas for t in delta.tokens) == result.text
    assert all("".join(w.text for w in gap.words) == gap.text for gap in result.gaps)


def test_work_that_is_taken_up_again_has_each_gap_once():
    first, _ = transcribe(LOOP)
    assert transcribe(LOOP, segments=first.segments)[0].text == first.text


def test_a_file_with_gaps_opens_whole(answer):
    transcript = SavedTranscript.from_dict(answer)
    assert json.loads(transcript.format("json")) == answer
    assert (len(transcript.gaps), transcript.finish_reason) == (2, "repetition")


def test_typing_what_was_said_replaces_a_gap(answer):
    answer["segments"][1] |= {"text": "Up to me", "speaker": "0"}
    transcript = SavedTranscript.from_dict(answer)
    assert all("00:10:39]" not in transcript.format(format) for format in FORMATS)
    edges = [(word.start, word.end) for word in transcript.segments[1].words]
    assert edges == [(612, 621), (621, 630), (630, 639)]
    assert [warning.code for warning in transcript.warnings] == ["truncated_audio"]
    assert (len(transcript.gaps), transcript.finish_reason) == (1, "stop")

    answer = json.loads(transcript.format("json"))
    del answer["segments"][-1]
    for _ in range(2):
        transcript = SavedTranscript.from_dict(answer)
        assert (transcript.gaps, transcript.warnings) == ([], [])
        answer = json.loads(transcript.format("json"))


def test_a_gap_stays_while_its_text_does(answer):
    answer["segments"][1] |= {"text": f"Up to {answer['segments'][1]['text']}"}
    for _ in range(2):
        transcript = SavedTranscript.from_dict(answer)
        assert (len(transcript.gaps), transcript.finish_reason) == (2, "repetition")
        answer = json.loads(transcript.format("json"))


def test_a_gap_moves_with_the_segments(answer):
    for segment in answer["segments"]:
        segment |= {"start": segment["start"] + 3600, "end": segment["end"] + 3600}
    for _ in range(3):
        transcript = SavedTranscript.from_dict(answer)
        assert [gap.text for gap in transcript.gaps] == [
            "[Not transcribed 01:10:12 to 01:10:39]",
            "[Not transcribed 01:11:40 to the end]",
        ]
        assert (len(transcript.warnings), transcript.finish_reason) == (2, "repetition")
        answer = json.loads(transcript.format("json"))


def test_a_segment_that_is_typed_into_an_older_file_fills_its_gap():
    answer = json.loads((SAVED / "version_1.json").read_bytes())
    answer["segments"].insert(4, {"start": 8, "end": 30, "text": "What was said."})
    transcript = SavedTranscript.from_dict(answer)
    assert (transcript.gaps, transcript.warnings) == ([], [])
    assert transcript.finish_reason == "stop"


def test_a_job_that_an_earlier_release_finished_shows_its_gap():
    job = Job.model_construct(status="completed")
    stored = (SAVED / "version_1.json").read_bytes()
    for format in ("json", "text", "srt", "vtt", "verbose_json", "diarized_json"):
        answer = write_answer(job, stored, {}, ContentQuery(response_format=format))
        assert b"[Not transcribed 00:00:07 to 00:00:37]" in answer.body


def test_an_older_files_unreadable_text_is_placed_where_no_segment_is():
    warning = {"code": "unreadable_text", "message": "", "start": 600, "end": 650}
    answer = json.loads(transcribe()[0].format("json")) | {"warnings": [warning]}
    assert texts(SavedTranscript.from_dict(answer)) == ["Before.", GAP, "After."]


@pytest.mark.parametrize("format", FORMATS)
def test_a_gap_is_no_part_of_a_prediction(format):
    text = transcribe(LOOP)[0].format(format, speaker_labels=False, max_line_width=24)
    draft = read_prediction(text)
    assert " ".join(segment.text for segment in draft.segments) == "Before. After."
