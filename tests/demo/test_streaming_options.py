# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Files on the streaming miniature: names, channels, limits, ranks and an `LLM`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
import regex as re

from demo import accuracy, meeting
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber

from ..models.vibevoice_asr.offline import in_process_llm
from ..models.vibevoice_asr.server import needs_two_devices, serve
from .conftest import FLAGS

needs_espeak = pytest.mark.skipif(
    not shutil.which("espeak-ng"), reason="needs espeak-ng"
)
SAMPLE = accuracy.HELD_OUT.with_name("sample.wav")


@pytest.fixture(scope="module")
def sample():
    (clip,) = accuracy.load_clips(SAMPLE.with_suffix(".json")).values()
    return clip


def turns(answer):
    return [(segment["speaker"], segment["text"]) for segment in answer["segments"]]


@needs_espeak
def test_known_speakers_are_named_and_others_numbered(streaming_server, sample):
    references = meeting.make_references(np.random.default_rng(2))
    answer = meeting.transcribe(
        streaming_server.client,
        sample,
        known_speaker_names=["0", "Zoë"],
        known_speaker_references=[references[2], references[1]],
    )
    assert turns(answer) == [(["1", "Zoë"][s.speaker], s.text) for s in sample.segments]


@pytest.mark.parametrize("known", [False, pytest.param(True, marks=needs_espeak)])
def test_no_speaker_spans_channels(streaming_server, sample, known):
    fields = {"multichannel": True}
    if known:
        reference = meeting.make_references(np.random.default_rng(2))[0]
        fields |= {
            "known_speaker_names": ["Ada"],
            "known_speaker_references": [reference],
        }
    samples, rate = sample.samples()
    both = np.stack([np.pad(samples, pad) for pad in ((0, rate), (rate, 0))], axis=1)
    call = accuracy.Clip(accuracy.encode(both, rate), "wav", ())
    answer = meeting.transcribe(streaming_server.client, call, **fields)
    starts = [segment["start"] for segment in answer["segments"]]
    assert starts == sorted(starts)
    speakers = []
    for channel in (0, 1):
        own = [s for s in answer["segments"] if s["channel"] == channel]
        assert [s["text"] for s in own] == [s.text for s in sample.segments]
        speakers += {s["speaker"] for s in own}
    assert sorted(speakers) == [*"012", "Ada" if known else "3"]
    assert answer["segments"][0]["speaker"] == ("Ada" if known else "0")


def test_max_completion_tokens_bounds_the_whole(streaming_server, sample):
    answer = meeting.transcribe(
        streaming_server.client, sample, max_completion_tokens=5
    )
    gap = "[Not transcribed 00:00:00 to 00:00:07]"
    assert turns(answer) == [("0", "hello world"), ("", gap)]
    assert answer["finish_reason"] == "length"
    (warning,) = answer["warnings"]
    assert (warning["code"], warning["start"]) == ("max_completion_tokens", 0)
    assert warning["end"] == pytest.approx(answer["duration"], abs=1e-3)


@pytest.mark.parametrize(
    "fields",
    [{"prompt": "好" * 5000}, {"window_seconds": 600}],
    ids=["prompt", "window"],
)
def test_what_does_not_fit_a_session_is_refused(streaming_server, sample, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        meeting.transcribe(streaming_server.client, sample, **fields)
    assert refusal.value.param in fields
    assert streaming_server.metric("vllm:transcription_live_sessions") == 0


@pytest.mark.slow_test
@needs_two_devices
def test_files_take_turns_on_the_places_of_two_ranks(streaming_miniature, sample):
    # On a CPU, each rank wants a NUMA node of its own.
    env = {
        "VLLM_CPU_SIM_MULTI_NUMA": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "auto",
        "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    }
    flags = ["--data-parallel-size=2", "--api-server-count=1", "--max-num-seqs=2"]
    with (
        serve(streaming_miniature, *FLAGS, *flags, env=env) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        answers = list(pool.map(meeting.transcribe, [server.client] * 6, [sample] * 6))
        metrics = httpx.get(f"{server.url}/metrics").text
        assert "room for 4 live sessions" in server.log
    right = [(str(segment.speaker), segment.text) for segment in sample.segments]
    assert [turns(answer) for answer in answers] == [right] * 6
    assert (
        len(re.findall(r"^vllm:generation_tokens_total\S+ [1-9]", metrics, re.M)) == 2
    )


@pytest.mark.slow_test
def test_an_llm_transcribes_files_too(streaming_miniature, sample):
    with in_process_llm(streaming_miniature, enforce_eager=True) as llm:
        result = OfflineTranscriber(llm).transcribe(SAMPLE)
    assert [(s.speaker, s.text) for s in result.segments] == [
        (str(segment.speaker), segment.text) for segment in sample.segments
    ]


@pytest.mark.slow_test
def test_the_model_itself_keeps_to_max_speakers(streaming_miniature):
    with in_process_llm(streaming_miniature, enforce_eager=True) as llm:
        # Without linking, the ids are the model's own.
        options = {"max_speakers": 1, "link_speakers": False}
        assert OfflineTranscriber(llm).transcribe(SAMPLE, **options).speakers == ["0"]
