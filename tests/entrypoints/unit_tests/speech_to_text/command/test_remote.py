# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command with `--url`, against a server on loopback that fails on cue."""

import io
import json
import os
import threading
import time
from collections import defaultdict
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, repeat
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.command import jobs, outputs, remote

from . import stand_in


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        if isinstance(body, dict):
            self.send_header("Content-Type", "application/json")
            body = json.dumps(body).encode()
        self.end_headers()
        self.wfile.write(body)

    def receive(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        return {
            part.get_param("name", header="Content-Disposition"): part.get_payload(
                decode=True
            )
            for part in message_from_bytes(head + body).get_payload()
        }

    def respond(self):
        server, (*_, id, last) = self.server, self.path.split("/")
        form = self.receive() if self.command == "POST" else {}
        if form:
            server.form = form
            kind = "submit" if "background" in form else "stream"
        elif last.startswith("job_"):
            kind, id = "poll" if self.command == "GET" else "delete", last
        else:
            kind = last
        server.seen[kind].append(time.monotonic())
        if server.faults[kind] and server.faults[kind].pop(0)(self) != "go on":
            return
        job = {"status": "completed", "duration": 6, "seconds_done": 0}
        if kind == "models":
            self.send(200, {"data": [{"id": "served"}]})
        elif kind == "cancel":
            self.send(405 if server.has_store else 404)
        elif kind == "metrics":
            name = "vllm:transcription_uploads_waiting"
            text = f"# TYPE {name} gauge\n{name} {server.waiting}\n"
            if server.tokens:
                text += "# TYPE vllm:generation_tokens_total counter\n"
                text += f"vllm:generation_tokens_total {next(server.tokens)}\n"
            self.send(200, text.encode())
        elif kind == "stream":
            self.stream(stand_in.answer(io.BytesIO(form["file"])))
        elif kind == "submit":
            id = f"job_{self.headers['Idempotency-Key']}"
            server.jobs.setdefault(id, stand_in.answer(io.BytesIO(form["file"])))
            self.send(202, job | {"id": id, "status": "queued"})
        elif id not in server.jobs:
            self.send(404)
        elif kind == "poll":
            self.send(200, job | {"id": id})
        else:
            self.send(200, server.jobs.pop(id) if kind == "delete" else server.jobs[id])

    def stream(self, answer):
        self.send(200, Content_Type="text/event-stream")
        events = [s | {"type": "transcript.text.segment"} for s in answer["segments"]]
        events[0]["duration"] = 6
        events.append({"type": "transcript.text.done", "duration": 6, "language": "de"})
        for event in events:
            time.sleep(self.server.pause)
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    do_GET = do_POST = do_DELETE = respond  # noqa: N815


@pytest.fixture
def mock(command):
    """`faults` has, for each kind of request, what happens to the next few."""
    stand_in.record("in/talk.wav")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.has_store, server.jobs, server.waiting, server.pause = True, {}, 0, 0
        server.seen, server.faults = defaultdict(list), defaultdict(list)
        server.closing, server.tokens = threading.Event(), None
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        server.run = lambda flags="": command(f"in -o out --url {url} {flags}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "_SILENCE_S", 1.5)
    monkeypatch.setattr(remote, "_PROBE_S", 0.4)


def status(code, **headers):
    return lambda handler: handler.send(code, **headers)


def hang(handler):
    handler.server.closing.wait()


def is_written(name="talk"):
    return "Take 1." in Path(f"out/{name}.txt").read_text()


def test_a_job_is_deleted_once_its_outputs_are_written(mock):
    there = []
    mock.faults["delete"] = [lambda _: there.append(is_written()) or "go on"]
    assert mock.run().status == 0
    assert (there, mock.jobs) == ([True], {})


def test_a_job_outlives_a_full_disk_and_an_empty_answer(mock, monkeypatch):
    def fail(*args):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_whole", fail)
        assert "No space left" in mock.run().err
    mock.faults["content"] = [status(200)]
    mock.faults["submit"] = [status(200)]
    for cause in ("is no job", "is no transcript, so its job is kept"):
        ran = mock.run()
        assert ran.status == 1 and cause in ran.err
        assert len(mock.jobs) == 1 and not mock.seen["delete"]
    assert mock.run().status == 0 and is_written() and not mock.jobs


@pytest.mark.parametrize("status", ["failed", "cancelled"])
@pytest.mark.parametrize("done", [0, 4])
def test_what_a_failed_job_has_transcribed_is_kept_until_the_next_run(
    mock, status, done
):
    def ended(handler):
        (id,) = mock.jobs
        job = {"id": id, "status": status, "duration": 6, "seconds_done": done}
        handler.send(200, job)

    mock.faults["poll"] = [ended]
    ran = mock.run()
    assert ran.status == 1 and len(mock.jobs) == bool(done)
    for id in mock.jobs:
        assert f"4 s at /v1/audio/transcriptions/{id}/content?partial=true" in ran.err
        mock.faults["submit"] = [ended]
    assert mock.run().status == 0 and is_written() and not mock.jobs
    assert len(mock.seen["delete"]) == 2


@pytest.mark.parametrize("has_store", [True, False])
def test_a_glossarys_terms_go_to_the_server(mock, has_store):
    mock.has_store = has_store
    Path("terms").write_text("Kubernetes\nZoë\ntake -> Scene")
    assert mock.run("--glossary terms").status == 0
    assert mock.form["hotwords"].decode() == "Kubernetes, Zoë"
    assert "Scene 1." in Path("out/talk.txt").read_text()


def test_two_links_to_one_file_have_a_job_each(mock):
    os.symlink("talk.wav", "in/link.wav")
    assert mock.run().status == 0 and is_written() and is_written("link")
    assert len(mock.seen["submit"]) == len(mock.seen["delete"]) == 2


@pytest.mark.parametrize("kind", ["poll", "content"])
def test_a_job_that_another_command_has_deleted_is_sent_again(mock, kind):
    mock.faults[kind] = [lambda _: mock.jobs.clear() or "go on"]
    assert mock.run().status == 0 and is_written() and not mock.jobs


@pytest.mark.parametrize(
    ("kind", "code"),
    [("models", 503), ("submit", 503), ("poll", 429), ("poll", 500), ("stream", 429)],
)
def test_a_busy_server_is_asked_again_when_it_says(mock, kind, code):
    mock.has_store = kind != "stream"
    mock.faults[kind] = [status(code, Retry_After="1")]
    assert mock.run().status == 0 and is_written()
    first, second = mock.seen[kind]
    assert second - first >= 1


def test_a_server_with_jobs_may_restart_but_not_stay_away(mock, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENT", remote.PATIENT.new(total=9, backoff_factor=0))
    mock.faults["poll"] = [lambda _: None] * 5 + [status(503, Retry_After="soon")] * 14
    ran = mock.run()
    assert ran.status == 1 and "answers 503." in ran.err and mock.jobs
    assert mock.run().status == 0 and is_written()


def test_a_full_store_gets_one_upload_and_the_file_is_streamed(mock):
    mock.faults["submit"] = [status(507)] * 9
    assert mock.run().status == 0 and is_written()
    assert len(mock.seen["submit"]) == len(mock.seen["stream"]) == 1


@pytest.mark.parametrize("kind", ["models", "cancel", "submit", "poll", "stream"])
def test_a_server_that_never_answers_is_named(mock, impatient, kind):
    mock.has_store = kind != "stream"
    mock.faults[kind] = [hang]
    ran = mock.run()
    assert ran.status == 1 and "has taken a request, and has not answered" in ran.err


def test_a_file_may_wait_its_turn_and_take_its_time(mock, impatient):
    def wait_for_room(handler):
        mock.waiting = 1
        time.sleep(2.5)
        mock.waiting, mock.pause = 0, 2.5
        threading.Timer(1, setattr, [mock, "pause", 0]).start()
        return "go on"

    mock.has_store, mock.faults["stream"] = False, [wait_for_room]
    assert mock.run().status == 0 and is_written()


@pytest.mark.parametrize(
    ("tokens", "limit"),
    [
        (repeat(7), "_STANDSTILL_S"),
        (count(), "_LONGEST_TURN_S"),
        (None, "_LONGEST_TURN_S"),
    ],
)
def test_a_stream_that_hangs_is_given_up(mock, impatient, monkeypatch, tokens, limit):
    def open_and_hang(handler):
        handler.send(200, Content_Type="text/event-stream")
        hang(handler)

    monkeypatch.setattr(remote, limit, 1)
    mock.has_store, mock.tokens = False, tokens
    mock.faults["stream"] = [open_and_hang]
    ran = mock.run()
    assert ran.status == 1 and "has taken a request, and has not answered" in ran.err


def test_a_silent_stream_is_kept_while_the_engine_moves(mock, impatient, monkeypatch):
    def pause_once(handler):
        mock.pause = 3.5
        threading.Timer(1, setattr, [mock, "pause", 0]).start()
        return "go on"

    monkeypatch.setattr(remote, "_STANDSTILL_S", 0.1)
    mock.has_store, mock.tokens, mock.faults["stream"] = False, count(), [pause_once]
    assert mock.run().status == 0 and is_written()


def test_a_stream_is_saved_with_its_language_and_its_recording(mock):
    mock.has_store = False
    assert mock.run("--formats json").status == 0
    saved = json.loads(Path("out/talk.json").read_text())
    assert (saved["language"], saved["recording"]["path"]) == ("de", "../in/talk.wav")
    assert "type" not in saved and "duration" not in saved["segments"][0]


@pytest.mark.parametrize("kind", ["models", "submit", "stream"])
def test_a_refusal_is_told_in_the_servers_words(mock, kind):
    mock.has_store = kind != "stream"
    body = {"error": {"message": "The key is wrong."}}
    mock.faults[kind] = [lambda handler: handler.send(401, body)]
    ran = mock.run()
    outcome = "stopped" if kind == "models" else "failed"
    assert ran.status == 1 and f"{outcome}: The key is wrong.\n" in ran.err
