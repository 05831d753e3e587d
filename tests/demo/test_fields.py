# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`max_speakers`, `start`, `end` and logprobs, on both miniatures."""

import io
import json
import math

import httpx
import jiwer
import numpy as np
import openai
import pytest
import soundfile

from demo import accuracy, meeting
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from .realtime import SAMPLE, TEXT, TURNS

WORDS = {"timestamp_granularities": ["word"]}


@pytest.fixture(params=["server", "streaming_server"])
def either(request, server, streaming_server):
    return request.getfixturevalue(request.param)


def post(server, clip=SAMPLE, **fields):
    url = f"{server.url}/v1/audio/transcriptions"
    reply = httpx.post(url, files={"file": clip.audio}, data=fields, timeout=300)
    return reply.raise_for_status()


def events(reply):
    return [json.loads(line[6:]) for line in reply.text.split("\n") if "{" in line]


def speakers(answer):
    return [segment["speaker"] for segment in answer["segments"]]


@pytest.mark.parametrize("most", [1, 2, 3])
@pytest.mark.parametrize("window", [{}, {"window_seconds": 5}])
def test_max_speakers_bounds_the_ids_and_keeps_the_words(either, clips, most, window):
    clip = next(c for c in clips.values() if len({s.speaker for s in c.segments}) == 3)
    free = meeting.transcribe(either.client, clip, **window)
    answer = meeting.transcribe(either.client, clip, max_speakers=most, **window)
    assert len(set(speakers(free))) == 3
    assert len(set(speakers(answer))) == most
    # The model reads its own labels, so another label can tip a doubtful word.
    assert jiwer.wer(free["text"], answer["text"]) < 0.05
    assert most < 3 or answer == free


def test_in_one_pass_the_model_itself_keeps_to_max_speakers(server):
    before = server.metric("vllm:transcription_linking_seconds_total")
    assert (
        speakers(meeting.transcribe(server.client, SAMPLE, max_speakers=1)) == ["0"] * 4
    )
    assert server.metric("vllm:transcription_linking_seconds_total") == before


def test_max_speakers_counts_all_channels(either):
    samples, rate = SAMPLE.samples()
    both = np.stack([np.pad(samples, pad) for pad in ((0, rate), (rate, 0))], axis=1)
    call = accuracy.Clip(accuracy.encode(both, rate), "wav", ())
    answer = meeting.transcribe(either.client, call, multichannel=True, max_speakers=2)
    assert len({(s["channel"], s["speaker"]) for s in answer["segments"]}) == 2
    assert len(set(speakers(answer))) == 2
    with pytest.raises(openai.BadRequestError, match="at least 2"):
        meeting.transcribe(either.client, call, multichannel=True, max_speakers=1)


def test_a_stretch_keeps_the_recordings_times(either):
    answer = meeting.transcribe(either.client, SAMPLE, start=1.5, end=4.9)
    assert [s["text"] for s in answer["segments"]] == [text for _, text in TURNS[1:3]]
    for heard, said in zip(answer["segments"], SAMPLE.segments[1:]):
        assert heard["start"] == pytest.approx(said.start, abs=0.2)
    assert answer["duration"] == pytest.approx(
        soundfile.info(io.BytesIO(SAMPLE.audio)).duration, abs=0.01
    )
    assert (answer["usage"]["seconds"], answer["warnings"]) == (4, [])


@pytest.mark.parametrize("window", [{}, {"window_seconds": 5}])
def test_logprobs_cover_the_text_whole_and_streamed(either, window):
    fields = {"include[]": "logprobs", **WORDS, **window}
    whole = post(
        either,
        response_format="verbose_json",
        **fields | {"timestamp_granularities": ["word", "segment"]},
    ).json()
    assert "".join(entry["token"] for entry in whole["logprobs"]) == TEXT
    assert all(0.5 < word["probability"] <= 1 for word in whole["words"])
    assert all(-1 < segment["avg_logprob"] < 0 for segment in whole["segments"])
    *deltas, done = events(post(either, stream=True, **fields))
    assert [entry for d in deltas for entry in d["logprobs"]] == done["logprobs"]
    assert all("".join(e["token"] for e in d["logprobs"]) == d["delta"] for d in deltas)


def test_logprobs_are_those_that_chat_gives(server):
    chat = server.client.chat.completions.create(
        model="miniature", messages=accuracy.messages(SAMPLE), logprobs=True
    )
    expected = {
        entry.token.strip(): entry.logprob
        for entry in reversed(chat.choices[0].logprobs.content)
    }
    answer = post(server, **{"include[]": "logprobs"}, **WORDS).json()
    compared = [word for word in answer["words"][:6] if word["word"] in expected]
    assert compared
    for word in compared:
        assert math.log(word["probability"]) == pytest.approx(
            expected[word["word"]], rel=0.05, abs=1e-6
        )


def test_only_the_first_and_last_events_have_the_duration(either):
    first, *rest, done = events(post(either, stream=True))
    assert first["duration"] == pytest.approx(done["duration"], abs=0.01) == 6.568
    assert not any("duration" in event for event in rest)


def test_openais_model_names_stand_for_the_served_one(server):
    for name in ("whisper-1", "gpt-4o-transcribe-diarize"):
        assert post(server, model=name).json()["text"] == TEXT
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        post(server, model="other")


@pytest.mark.parametrize("style", [{}, {"max_line_width": 12, "max_line_count": 1}])
def test_every_format_from_saved_json_has_the_servers_bytes(either, clips, style):
    clip = clips["turns-5-long"]
    answer = post(either, clip, response_format="diarized_json", **WORDS).json()
    saved = SavedTranscript.from_dict(answer)
    assert json.loads(saved.format("json")) == answer
    for format in ("srt", "vtt"):
        served = post(either, clip, response_format=format, **style)
        assert saved.format(format, **style).encode() == served.content
    served = post(either, clip, response_format="text", speaker_labels=True)
    assert saved.format("txt") == served.text
    assert served.text.startswith(f"[00:00:00] Speaker 0: {clip.segments[0].text}")
    assert "x-transcription-warnings" not in served.headers
