# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json

import pytest
from openai.types.realtime import RealtimeTranscriptionSessionCreateRequest

from vllm.entrypoints.speech_to_text.realtime.live.protocol import (
    EventError,
    parse_event,
    read_fields,
)
from vllm.entrypoints.speech_to_text.realtime.live.settings import (
    SessionSettings,
    unused_fields,
)

INPUT = "session.audio.input"


def session(**audio_input):
    fields = {"type": "transcription", "audio": {"input": audio_input}}
    return parse_event({"type": "session.update", "session": fields}).session


def updated(*updates):
    settings = SessionSettings("base")
    for update in updates:
        settings = settings.updated(session(**update))
    return settings


@pytest.mark.parametrize(
    ("message", "code", "param"),
    [
        (b"\0\0", "invalid_event", None),
        ("", "invalid_json", None),
        ("[" * 10_000, "invalid_json", None),
        (r'{"type": "\ud800"}', "invalid_json", None),
        ("[]", "invalid_event", None),
        (json.dumps({"type": [[]] * 100_000}), "invalid_event", None),
        ("{}", "unknown_event", "type"),
        ('{"type": []}', "unknown_event", "type"),
        (json.dumps({"type": "x" * 10_000}), "unknown_event", "type"),
        ('{"type": "input_audio_buffer.append"}', "invalid_event", "audio"),
        ('{"type": "input_audio_buffer.commit", "final": 1}', "invalid_event", "final"),
        ('{"type": "input_audio_buffer.clear", "all": 1}', "invalid_event", "all"),
        ('{"type": "session.update", "model": null}', "invalid_event", "model"),
        ('{"type": "session.update", "session": 3}', "invalid_event", "session"),
        (
            '{"type": "session.update", "session": {"type": "realtime"}}',
            "invalid_event",
            "session.type",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_event_is_refused_briefly_and_by_name(message, code, param):
    with pytest.raises(EventError) as caught:
        parse_event(read_fields(message))
    assert (caught.value.code, caught.value.param) == (code, param)
    assert len(str(caught.value).encode()) < 500


@pytest.mark.parametrize(
    ("update", "param"),
    [
        ({"format": {"type": "audio/opus"}}, "format.type"),
        ({"format": {"type": "audio/pcm", "rate": 0}}, "format.rate"),
        ({"format": {"type": "audio/pcm", "rate": 192001}}, "format.rate"),
        ({"format": {"type": "audio/pcmu", "rate": 16000}}, "format.rate"),
        ({"transcription": None}, "transcription"),
        ({"transcription": {"keywords": "A,B"}}, "transcription.keywords"),
        ({"transcription": {"temperature": 1}}, "transcription.temperature"),
        ({"turn_detection": {"type": "other"}}, "turn_detection.type"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(update, param):
    with pytest.raises(EventError) as caught:
        updated(update)
    assert caught.value.param == f"{INPUT}.{param}"


def test_a_field_that_is_left_out_stays_and_null_clears_it():
    settings = updated(
        {"transcription": {"prompt": "A call", "keywords": [" vLLM ", ""]}},
        {"format": {"type": "audio/pcma"}, "turn_detection": None},
        {"transcription": {"prompt": None}},
    )
    assert settings == SessionSettings("base", "audio/pcma", 8000, "", ("vLLM",), False)


@pytest.mark.parametrize(
    ("model", "more", "detects_turns"),
    [
        ("gpt-4o-mini-transcribe", {}, True),
        ("gpt-realtime-whisper", {}, False),
        ("gpt-live-transcribe", {}, False),
        ("gpt-live-transcribe", {"turn_detection": {"type": "server_vad"}}, True),
    ],
)
def test_turn_detection_has_the_default_of_openais_model(model, more, detects_turns):
    settings = updated({"transcription": {"model": model}, **more})
    assert settings.detects_turns == detects_turns


def test_fields_with_no_effect_are_named_and_not_shown_as_applied():
    update = {
        "transcription": {"language": "en", "delay": "low"},
        "turn_detection": {"type": "semantic_vad", "threshold": 0.0},
        "noise_reduction": {"type": "near_field"},
    }
    assert updated(update) == SessionSettings("base")
    assert {name.removeprefix(INPUT) for name in unused_fields(session(**update))} == {
        ".transcription.language",
        ".transcription.delay",
        ".turn_detection.type",
        ".turn_detection.threshold",
        ".noise_reduction",
    }


@pytest.mark.parametrize("encoding", ["audio/pcm", "audio/pcmu", "audio/pcma"])
def test_the_description_is_openais_and_can_be_sent_back(encoding):
    settings = updated(
        {"format": {"type": encoding}, "transcription": {"keywords": ["A"]}}
    )
    fields = json.loads(json.dumps(settings.describe("sess-1")))
    RealtimeTranscriptionSessionCreateRequest.model_validate(fields)
    event = parse_event({"type": "session.update", "session": fields})
    assert SessionSettings("other").updated(event.session) == settings
