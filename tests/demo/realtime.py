# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A recording with two speakers, and the socket that it is sent through."""

import io
import json
import time

import pybase64
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from demo import accuracy

SAMPLE_PATH = accuracy.HELD_OUT.with_name("sample.wav")
(SAMPLE,) = accuracy.load_clips(SAMPLE_PATH.with_suffix(".json")).values()
TURNS = [(str(segment.speaker), segment.text) for segment in SAMPLE.segments]
TEXT = " ".join(text for _, text in TURNS)
SESSIONS = "vllm:transcription_live_sessions"
SERVER_EVENT = TypeAdapter(RealtimeServerEvent)


def sample_bytes(rate=24000, subtype="PCM_16"):
    samples, sample_rate = SAMPLE.samples()
    file = io.BytesIO()
    samples = soxr.resample(samples, sample_rate, rate)
    soundfile.write(file, samples, rate, subtype, "LITTLE", "RAW")
    return file.getvalue()


def open_socket(server, query="", **options):
    url = f"{server.url.replace('http', 'ws')}/v1/realtime{query}"
    return connect(url, proxy=None, max_queue=None, **options)


def send(socket, type, **fields):
    socket.send(json.dumps({"type": type, **fields}))


def update(socket, **audio_input):
    session = {"type": "transcription", "audio": {"input": audio_input}}
    send(socket, "session.update", session=session)


def append(socket, audio, size=4800):
    for start in range(0, len(audio), size):
        packet = pybase64.b64encode_as_string(audio[start : start + size])
        send(socket, "input_audio_buffer.append", audio=packet)


def read_until(socket, kind, is_openai=True):
    events = []
    while not events or not events[-1]["type"].endswith(kind):
        events.append(json.loads(socket.recv(120)))
        if is_openai:
            SERVER_EVENT.validate_python(events[-1])
    return events


def finish(socket):
    send(socket, "input_audio_buffer.commit")
    send(socket, "input_audio_buffer.clear")
    return read_until(socket, "cleared")


def of_kind(events, kind):
    return [event for event in events if event["type"].endswith(kind)]


def turns(events):
    return [(event["speaker"], event["text"]) for event in of_kind(events, "segment")]


def transcripts(events):
    return [event["transcript"] for event in of_kind(events, "completed")]


def wait_for_sessions(server, count):
    deadline = time.monotonic() + 30
    while server.metric(SESSIONS) != count:
        assert time.monotonic() < deadline
        time.sleep(0.1)
