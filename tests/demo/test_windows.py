# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Long recordings on the miniature: windows, their speakers, and channels."""

import shutil
from dataclasses import replace

import httpx
import numpy as np
import openai
import pybase64
import pytest
import regex as re
import srt

from demo import accuracy, meeting
from demo.training.vocabulary import VOICES, Script

from ..models.vibevoice_asr.server import SMALL, serve

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


@pytest.fixture(scope="module")
def talk():
    return meeting.make_meeting(np.random.default_rng(1), 70)


@pytest.fixture(scope="module")
def whole(server, talk):
    return meeting.transcribe(server.client, talk)


@pytest.fixture(scope="module")
def references():
    return meeting.make_references(np.random.default_rng(2))


def create(server, clip, **options):
    create = server.client.audio.transcriptions.create
    return create(model="miniature", file=clip.audio, **options)


def assert_accurate(clip, answer):
    """Among so few turns, the targets would not allow one wrong speaker. The
    miniature gives a lone word to the wrong voice now and then, in one pass too."""
    result = meeting.score(clip, answer)
    assert result.word_error_rate < meeting.MAX_WER
    assert result.median_time_error < accuracy.MAX_TIME_ERROR
    assert round((1 - result.right_speaker) * len(clip.segments)) <= 1
    assert result.speakers == len({turn.speaker for turn in clip.segments})


def assert_stream_equals(server, clip, whole, **fields):
    options = {"response_format": "diarized_json", "extra_body": fields}
    *events, done = create(server, clip, stream=True, **options)
    segments, words = [], ""
    for event in events:
        if event.type == "transcript.text.delta":
            assert event.segment_id == f"seg_{len(segments)}"
            words += event.delta
        else:
            assert words.strip() == event.text
            segments.append(event.to_dict())
            words = ""
    assert segments == whole["segments"]
    assert (done.text, done.warnings) == (whole["text"], whole["warnings"])


def test_speakers_keep_their_ids_when_they_join_late_or_return(talk, whole):
    assert_accurate(talk, whole)
    assert (whole["finish_reason"], whole["warnings"]) == ("stop", [])
    assert list(dict.fromkeys(s["speaker"] for s in whole["segments"])) == list("012")
    assert whole["duration"] == pytest.approx(len(talk.samples()[0]) / 22050, abs=1e-3)


def test_stream_equals_the_whole_answer(server, talk, whole):
    assert_stream_equals(server, talk, whole)


def test_plain_text_needs_no_voices(server, talk, whole):
    names = ["linking_seconds", "audio_seconds", "windows", "finished"]
    names = [f"vllm:transcription_{name}_total" for name in names]
    before = [server.metric(name) for name in names]
    assert create(server, talk, response_format="text") == whole["text"]
    linking, seconds, windows, finished = (
        server.metric(name) - value for name, value in zip(names, before)
    )
    assert (linking, seconds, finished) == (0, pytest.approx(whole["duration"]), 1)
    assert seconds / 7.5 <= windows <= seconds / 3.75
    assert server.metric("vllm:transcription_uploads_waiting") == 0


def test_known_speakers_are_named_and_others_numbered(server, talk, references):
    known = {
        "known_speaker_names": ["0", "Zoë <b>"],
        "known_speaker_references": references[1:],
    }
    answer = meeting.transcribe(server.client, talk, **known)
    assert_accurate(talk, answer)
    heard = {s["text"]: s["speaker"] for s in answer["segments"]}
    labels = {turn.speaker: heard.get(turn.text) for turn in talk.segments}
    assert labels == {0: "1", 1: "0", 2: "Zoë <b>"}


def test_known_speakers_in_one_pass_and_in_subtitles(server, references):
    (sample,) = accuracy.load_clips(accuracy.HELD_OUT.with_name("sample.json")).values()
    # As a studio saves it, which is more than a form's field may usually hold.
    first = accuracy.Clip(pybase64.b64decode(references[0][22:]), "wav", ())
    wide = accuracy.encode(np.repeat(first.samples()[0], 16), 16 * accuracy.RATE)
    assert len(wide) > 2**20
    urls = [references[1], "data:audio/wav;base64," + pybase64.b64encode(wide).decode()]
    text = create(
        server,
        sample,
        response_format="srt",
        known_speaker_names=["Grace", "Ada"],
        known_speaker_references=urls,
    )
    assert [cue.content for cue in srt.parse(text)] == [
        f"{['Ada', 'Grace'][s.speaker]}: {s.text}" for s in sample.segments
    ]


def test_channels_that_talk_at_once(server):
    call = meeting.make_call(np.random.default_rng(3), 30)
    answer = meeting.transcribe(server.client, call, multichannel=True)
    assert_accurate(call, answer)
    starts = [segment["start"] for segment in answer["segments"]]
    assert starts == sorted(starts)
    speakers = [
        {s["speaker"] for s in answer["segments"] if s["channel"] == channel}
        for channel in (0, 1)
    ]
    assert all(speakers) and not speakers[0] & speakers[1]
    assert_stream_equals(server, call, answer, multichannel=True)


@pytest.mark.parametrize("leak", [10 ** (-30 / 20), 1], ids=["-30 dB", "equal"])
def test_each_turn_is_on_one_channel(server, leak):
    rng = np.random.default_rng(5)
    talk = meeting.make_meeting(rng, 20, lambda progress: [0, 1])
    (audio, rate), gains = talk.samples(), [(1, leak), (leak, 1)]
    stereo = np.zeros((len(audio), 2))
    for turn in talk.segments:
        part = slice(round(turn.start * rate), None)
        stereo[part] = np.outer(audio[part], gains[turn.speaker])
    answer = meeting.transcribe(
        server.client,
        replace(talk, audio=accuracy.encode(stereo)),
        multichannel=True,
        known_speaker_names=["0 or Ada", "1 or Grace"],
        known_speaker_references=meeting.make_references(rng)[:2],
    )
    assert [(s["text"], s["speaker"][0], s["channel"]) for s in answer["segments"]] == [
        (turn.text, str(turn.speaker), turn.speaker * (leak < 1))
        for turn in talk.segments
    ]


def test_max_completion_tokens_bounds_the_whole(server, talk, whole):
    fields = {"max_completion_tokens": 150}
    done = list(create(server, talk, stream=True, extra_body=fields))[-1]
    assert (done.finish_reason, done.usage.output_tokens) == ("length", 150)
    said, _ = done.text.split(" [Not transcribed 00:00:")
    assert whole["text"].startswith(said) and len(said) > 50
    (warning,) = done.warnings
    assert warning["code"] == "max_completion_tokens"
    assert 5 < warning["start"] < 30
    assert warning["end"] == pytest.approx(whole["duration"], abs=1e-3)


@pytest.mark.slow_test
def test_ten_minutes_meet_the_targets(server):
    assert meeting.main(["--url", server.url]) == 0


@pytest.mark.slow_test
class TestCrampedServer:
    """Two ranks, little context, a short queue, and room for a minute of audio."""

    @pytest.fixture(scope="class")
    def cramped(self, miniature):
        env = {
            "VLLM_CPU_SIM_MULTI_NUMA": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "auto",
            "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
            "VLLM_MAX_AUDIO_DECODE_DURATION_S": "100",
            "VLLM_MAX_AUDIO_INFLIGHT_S": "60",
            "VLLM_TRANSCRIPTION_WINDOW_S": "7",
        }
        flags = ["--data-parallel-size=2", "--api-server-count=1", "--dtype=float32"]
        flags += ["--served-model-name=miniature", "--max-model-len=260"]
        with serve(miniature, *SMALL, *flags, "--max-num-queued-reqs=4", env=env) as s:
            yield s

    def test_windows_spread_over_the_ranks(self, cramped):
        talk = meeting.make_meeting(np.random.default_rng(4), 30)
        assert_accurate(talk, meeting.transcribe(cramped.client, talk))
        metrics = httpx.get(f"{cramped.url}/metrics").text
        tokens = re.findall(r"^vllm:generation_tokens_total\S+ (\S+)", metrics, re.M)
        assert len(tokens) == 2 and min(map(float, tokens)) > 20

    def test_pass_that_runs_out_of_context_goes_on(self, cramped):
        phrases = [
            "one two",
            "eight nine",
            "left stop",
            "hello world",
            "five six",
            "go down",
        ]
        scripts = [Script(x, VOICES[i % 2], 189) for i, x in enumerate(phrases)]
        clip = accuracy.converse(scripts, [0.1, *[0.35] * 5, 0.1])
        # With this prompt, the clip fits one pass. But it is denser than any that the
        # server plans for, so its transcript does not.
        prompt = "q" * 117
        chat = cramped.client.chat.completions.create(
            model="miniature", messages=accuracy.messages(clip, prompt)
        )
        assert chat.choices[0].finish_reason == "length"

        fields = {"prompt": prompt, "window_seconds": clip.segments[-1].end + 0.2}
        answer = meeting.transcribe(cramped.client, clip, **fields)
        assert (answer["finish_reason"], answer["warnings"]) == ("stop", [])
        assert [(s["speaker"], s["text"]) for s in answer["segments"]] == [
            (str(segment.speaker), segment.text) for segment in clip.segments
        ]
        assert_stream_equals(cramped, clip, answer, **fields)

    def test_operators_settings_hold(self, cramped, clips):
        before = cramped.metric("vllm:transcription_windows_total")
        meeting.transcribe(cramped.client, clips["turns-5-long"])
        assert cramped.metric("vllm:transcription_windows_total") >= before + 2
        silence = accuracy.Clip(accuracy.encode(np.zeros(110_000), 1000), "wav", ())
        with pytest.raises(openai.BadRequestError, match="100 s.*DECODE_DURATION_S"):
            meeting.transcribe(cramped.client, silence)

    def test_windows_of_many_channels_fit_the_budget_together(self, cramped):
        before = cramped.metric("vllm:transcription_windows_total")
        silence = accuracy.Clip(accuracy.encode(np.zeros((60_000, 8)), 1000), "wav", ())
        meeting.transcribe(
            cramped.client, silence, multichannel=True, window_seconds=12
        )
        windows = cramped.metric("vllm:transcription_windows_total") - before
        # Eight channels may take 60 s together, so a window has at most 7.5 s.
        assert windows >= 8 * 60 / 7.5


@pytest.mark.slow_test
def test_nothing_compiles_after_the_start(miniature, talk):
    env = {"TORCH_LOGS": "dynamo"}
    with serve(miniature, *SMALL, env=env) as server:
        meeting.transcribe(server.client, talk)
        meeting.transcribe(server.client, talk, temperature=0.3, top_p=0.9, min_p=0.1)
        assert server.metric("vllm:transcription_linking_seconds_total") > 0
        assert "start tracing" not in server.log.partition("startup complete")[2]
