# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcriptions through the hooks of `SupportsTranscription`."""

import json

import httpx
import pytest

from vllm.model_executor.models.vibevoice_asr.transcription import (
    VibeVoiceAsrTranscription as Model,
)

from .audio import RATE, encode, sound
from .scripted import SCRIPTS, SPEECH

FIRST = '[{"Start":0,"End":1.5,"Speaker":0,"Content":"One."},'


def parse(answer, step):
    parser = Model.get_streaming_diarized_parser_cls()(Model, None)
    deltas = [answer[i : i + step] for i in range(0, len(answer), step)]
    segments = [s for delta in deltas for s in parser.process_delta(delta, False)]
    segments += parser.process_delta("", True)
    assert segments == Model.parse_diarized_transcript(answer, None)
    return [(s.start, s.end, s.speaker, s.text) for s in segments]


@pytest.mark.parametrize("step", [1, 7, 999])
@pytest.mark.parametrize(
    ("second", "speaker", "text"),
    [
        (r'"Speaker":1,"Content":"{a} \"b\" \u4f60"', "1", '{a} "b" 你'),
        (
            '"Speaker":"12","Content":"A bare "quote", here"',
            "12",
            'A bare "quote", here',
        ),
        ('"Content":"[Music]"', "", "[Music]"),
        ('"Speaker":1,"Content":"[Music]"', "", "[Music]"),
    ],
)
def test_segments_do_not_depend_on_the_deltas(step, second, speaker, text):
    answer = FIRST + '{"Start time":"2","End time":3,' + second + "}]"
    assert parse(answer, step) == [(0, 1.5, "0", "One."), (2, 3, speaker, text)]


def test_a_segment_is_sent_before_the_answer_ends():
    parser = Model.get_streaming_diarized_parser_cls()(Model, None)
    assert [s.text for s in parser.process_delta(FIRST + '{"S', False)] == ["One."]


def transcribe(server, route="transcriptions", **fields):
    return httpx.post(
        f"{server.url}/v1/audio/{route}",
        files={"file": ("talk.wav", encode(sound(2 * RATE)))},
        data={"model": "m", "hotwords": SCRIPTS["meeting"][0], **fields},
        timeout=120,
    )


def events(reply):
    return [json.loads(line[6:]) for line in reply.text.split("\n") if "{" in line]


def test_server_gives_segments_and_words_whole_and_streamed(scripted_server):
    turns = [("", "[Music]"), ("0", SPEECH), ("1", "Until next time.")]
    fields = {"response_format": "diarized_json"}
    whole = transcribe(scripted_server, **fields).json()["segments"]
    streamed = events(transcribe(scripted_server, stream=True, **fields))
    for segments in (whole, [event for event in streamed if "speaker" in event]):
        assert [(s["speaker"], s["text"]) for s in segments] == turns

    text = " ".join(text for _, text in turns)
    assert transcribe(scripted_server).json()["text"] == text
    chunks = events(transcribe(scripted_server, stream=True))
    assert "".join(c["choices"][0]["delta"]["content"] for c in chunks) == text


def test_translation_is_refused(scripted_server):
    reply = transcribe(scripted_server, "translations")
    assert reply.status_code == 400
    assert "does not do translation" in reply.text
