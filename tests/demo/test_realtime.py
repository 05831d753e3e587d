# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`/v1/realtime` on the streaming miniature."""

import json
import subprocess
import sys
from pathlib import Path

import pybase64
import pytest
from websockets.exceptions import ConnectionClosed

from .realtime import (
    SAMPLE,
    SAMPLE_PATH,
    SERVER_EVENT,
    TEXT,
    TURNS,
    append,
    finish,
    of_kind,
    open_socket,
    read_until,
    sample_bytes,
    send,
    transcripts,
    turns,
    update,
    wait_for_sessions,
)

EXAMPLES = Path(__file__).parents[2] / "examples/speech_to_text"
SILENCE = bytes(2 * 24000 * 7)


@pytest.fixture
def socket(streaming_server):
    with open_socket(streaming_server) as socket:
        yield socket


def test_the_openai_client_gets_an_item_for_each_turn(streaming_server):
    events = []
    with streaming_server.client.realtime.connect(model="miniature") as connection:
        connection.session.update(session={"type": "transcription"})
        audio = pybase64.b64encode_as_string(sample_bytes())
        connection.input_audio_buffer.append(audio=audio)
        connection.input_audio_buffer.commit()
        connection.input_audio_buffer.clear()
        for event in connection:
            events.append(event.to_dict())
            assert type(SERVER_EVENT.validate_python(events[-1])) is type(event)
            if event.type == "input_audio_buffer.cleared":
                break
    assert [e["type"] for e in events[:2]] == ["session.created", "session.updated"]
    assert turns(events) == TURNS
    assert list(filter(None, transcripts(events))) == [text for _, text in TURNS]
    for event, segment in zip(of_kind(events, "segment"), SAMPLE.segments):
        assert event["start"] == pytest.approx(segment.start, abs=0.7)
        assert event["end"] == pytest.approx(segment.end, abs=0.7)


def test_words_and_the_end_of_a_turn_come_with_no_commit(socket):
    append(socket, sample_bytes() + SILENCE)
    events = [event for _ in TURNS for event in read_until(socket, "completed")]
    assert transcripts(events) == [text for _, text in TURNS]
    assert len(of_kind(events, "speech_stopped")) == len(TURNS)


def test_speakers_and_the_clock_go_on_across_commits(socket):
    audio = sample_bytes()
    cut = 2 * round(24000 * (SAMPLE.segments[1].start - 0.3))
    update(socket, turn_detection=None)
    append(socket, audio[:cut])
    send(socket, "input_audio_buffer.commit")
    append(socket, audio[cut:])
    events = finish(socket)
    assert turns(events) == TURNS
    first, *rest = (text for _, text in TURNS)
    assert transcripts(events) == [first, " ".join(rest)]
    assert of_kind(events, "segment")[1]["start"] >= cut / 48000 - 0.001
    assert not of_kind(events, "speech_started")


@pytest.mark.parametrize(
    ("encoding", "rate", "subtype"),
    [
        ("audio/pcm", 24000, "PCM_16"),
        ("audio/pcmu", 8000, "ULAW"),
        ("audio/pcma", 8000, "ALAW"),
    ],
)
def test_the_size_of_packets_changes_nothing(streaming_server, encoding, rate, subtype):
    audio, results = sample_bytes(rate, subtype), []
    for size in (161, len(audio)):
        with open_socket(streaming_server) as socket:
            update(socket, format={"type": encoding})
            append(socket, audio[:99], 1)
            append(socket, audio[99:], size)
            events = finish(socket)
        results.append([(e["start"], e["end"]) for e in of_kind(events, "segment")])
        assert turns(events) == TURNS
    assert results[0] == results[1]


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_a_browser_sends_pcm_at_its_own_rate(streaming_server, rate):
    offered = ["realtime", "openai-insecure-api-key.none"]
    with open_socket(streaming_server, subprotocols=offered) as socket:
        assert socket.subprotocol == "realtime"
        update(socket, format={"type": "audio/pcm", "rate": rate})
        # OpenAI's own types know only 24 kHz.
        session = read_until(socket, "session.updated", is_openai=False)[-1]["session"]
        assert session["audio"]["input"]["format"]["rate"] == rate
        append(socket, sample_bytes(rate))
        assert turns(finish(socket)) == TURNS


def test_an_empty_commit_completes_an_empty_item(socket):
    events = finish(socket)
    assert transcripts(events) == [""] and not of_kind(events, "error")


def test_cleared_audio_is_not_transcribed_but_counts_on_the_clock(socket):
    update(socket, turn_detection=None)
    append(socket, sample_bytes()[: 2 * 48000])
    send(socket, "input_audio_buffer.clear")
    assert not of_kind(read_until(socket, "cleared"), "delta")
    append(socket, sample_bytes())
    events = finish(socket)
    assert transcripts(events) == [TEXT]
    assert of_kind(events, "segment")[0]["start"] >= 2


def test_the_prompt_and_keywords_reach_the_model(streaming_server):
    counts = []
    for hints in ({}, {"prompt": "stop"}, {"prompt": "stop", "keywords": ["seven"]}):
        with open_socket(streaming_server) as socket:
            update(socket, transcription=hints)
            append(socket, bytes(4800))
            (completed,) = of_kind(finish(socket), "completed")
        counts.append(completed["usage"]["input_tokens"])
    assert counts[0] < counts[1] < counts[2]


def test_bad_events_get_errors_and_change_nothing(socket):
    def hints(**fields):
        audio = {"format": {"type": "audio/pcmu"}, "transcription": fields}
        return {"type": "session.update", "session": {"audio": {"input": audio}}}

    bad = [
        ("{", "invalid_json"),
        (b"\0\0", "invalid_event"),
        ("null", "invalid_event"),
        ({"type": "response.create"}, "unknown_event"),
        ({"type": "input_audio_buffer.append", "audio": "é!"}, "invalid_audio"),
        ({"type": "input_audio_buffer.append", "audio": 1}, "invalid_event"),
        ({"type": "input_audio_buffer.commit", "final": True}, "invalid_event"),
        ({"type": "session.update", "session": {"include": ["x"]}}, "invalid_value"),
        (hints(model="other"), "model_not_found"),
        (hints(prompt="up " * 10_000), "invalid_value"),
    ]
    audio = sample_bytes()
    append(socket, audio[:100_001])
    for event, _ in bad:
        is_object = isinstance(event, dict)
        socket.send(json.dumps(event | {"event_id": "mine"}) if is_object else event)
    append(socket, audio[100_001:])
    events = finish(socket)
    errors = [event["error"] for event in of_kind(events, "error")]
    assert [(error["code"], error["event_id"]) for error in errors] == [
        (code, "mine" if isinstance(event, dict) else None) for event, code in bad
    ]
    assert turns(events) == TURNS


@pytest.mark.parametrize(
    ("query", "code"),
    [("?model=other", "model_not_found"), ("?intent=chat", "invalid_value")],
)
def test_a_bad_query_is_refused(streaming_server, query, code):
    with open_socket(streaming_server, query) as socket:
        assert read_until(socket, "error")[0]["error"]["code"] == code
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.recv(30)


@pytest.mark.parametrize(
    ("query", "model", "more", "detects_turns"),
    [
        ("", "gpt-realtime-whisper", {"turn_detection": None}, False),
        (
            "&model=gpt-4o-mini-transcribe",
            "gpt-4o-mini-transcribe",
            {"turn_detection": {"type": "server_vad", "silence_duration_ms": 350}},
            True,
        ),
        ("&model=gpt-live-transcribe", "gpt-live-transcribe", {}, False),
    ],
    ids=["pipecat", "livekit", "livekit-commits"],
)
def test_what_frameworks_send_by_default_is_accepted(
    streaming_server, query, model, more, detects_turns
):
    with open_socket(streaming_server, f"?intent=transcription{query}") as socket:
        format = {"type": "audio/pcm", "rate": 24000}
        hints = {"model": model, "language": "en"}
        update(socket, format=format, transcription=hints, **more)
        _, updated = read_until(socket, "session.updated")
    applied = updated["session"]["audio"]["input"]
    assert applied["transcription"]["model"] == "miniature"
    assert bool(applied["turn_detection"]) == detects_turns
    assert "session.audio.input.transcription.language" in updated["unused_fields"]


@pytest.mark.parametrize(
    "fields",
    [{"model": "wrong"}, {"model": 5}, {"model": "miniature", "prompt": "好" * 5000}],
)
def test_a_refused_update_of_vllms_form_changes_nothing(socket, fields):
    send(socket, "session.update", **fields)
    assert isinstance(read_until(socket, "error", is_openai=False)[-1]["error"], str)
    append(socket, sample_bytes())
    assert turns(finish(socket)) == TURNS


def test_vllms_update_takes_a_prompt_and_names_the_language_as_unused(socket):
    send(socket, "session.update", model="miniature", prompt="Ada", language="en")
    *_, warning = read_until(socket, "warning", is_openai=False)
    assert warning["message"] == "These fields have no effect: language."


def test_vllms_own_events_work_utterance_after_utterance(socket):
    assert {"id", "created"} <= read_until(socket, "session.created")[0].keys()
    send(socket, "session.update", model="other")
    (error,) = read_until(socket, "error", is_openai=False)
    assert error["error"].startswith("The model `other` does not exist.")
    send(socket, "session.update", model="miniature")
    for audio, text in (
        (sample_bytes(16000), TEXT),
        (b"", ""),
        (sample_bytes(16000), TEXT),
    ):
        send(socket, "input_audio_buffer.commit")
        append(socket, audio)
        send(socket, "input_audio_buffer.commit", final=True)
        *events, done = read_until(socket, "transcription.done", is_openai=False)
        assert "".join(e["delta"] for e in of_kind(events, "delta")) == done["text"]
        assert done["text"] == text
        assert bool(done["usage"]["completion_tokens"]) == bool(text)
        assert all(event["type"].startswith("transcription.") for event in events)


def test_a_disconnect_frees_the_session_whatever_it_has_sent(streaming_server):
    wait_for_sessions(streaming_server, 0)
    before = streaming_server.metric("vllm:transcription_live_windows_total")
    with open_socket(streaming_server) as socket:
        update(socket, format={"type": "audio/pcmu"})
        audio = sample_bytes(8000, "ULAW") * 150
        append(socket, audio, len(audio))
        read_until(socket, "delta")
        wait_for_sessions(streaming_server, 1)
    wait_for_sessions(streaming_server, 0)
    windows = streaming_server.metric("vllm:transcription_live_windows_total") - before
    assert windows < len(audio) / 8000 / 3 / 2


def test_the_example_client_prints_a_line_for_each_turn(streaming_server):
    client = EXAMPLES / "vibevoice_asr/live_client.py"
    options = [f"--url={streaming_server.url}", "--speed=10"]
    command = [sys.executable, client, SAMPLE_PATH, *options]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert [line.split("] ")[1] for line in lines] == [
        f"Speaker {speaker}: {text}" for speaker, text in TURNS
    ]
