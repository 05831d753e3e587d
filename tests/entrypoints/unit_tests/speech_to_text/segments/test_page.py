# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The example page's program, without a browser or a vLLM server."""

import contextlib
import io
import json
import os
import queue
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import av
import httpx
import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from examples.speech_to_text.vibevoice_asr.web import store
from examples.speech_to_text.vibevoice_asr.web.client import Client, ServerError
from examples.speech_to_text.vibevoice_asr.web.draft import Draft
from examples.speech_to_text.vibevoice_asr.web.errors import PageError
from examples.speech_to_text.vibevoice_asr.web.folder import Folder
from examples.speech_to_text.vibevoice_asr.web.page import serve_page
from vllm.entrypoints.speech_to_text.command.inputs import Input
from vllm.entrypoints.speech_to_text.command.origin import Wanted
from vllm.entrypoints.speech_to_text.command.outputs import Outputs
from vllm.entrypoints.speech_to_text.command.record import REDACTED_RECORD, lock_folder
from vllm.entrypoints.speech_to_text.segments.edits.glossary import Glossary
from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

SAVED = Path(__file__).with_name("saved") / "version_1.json"
WITH_GAPS = SAVED.with_name("version_1_gaps.json")
LIVE = "conversation.item.input_audio_transcription."
LIMIT = 2**20
TONE = np.sin(np.arange(16000, dtype=np.float32) / 5) / 2


@contextlib.contextmanager
def stand_in(status, body):
    """A server that gives one answer to every GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Client(f"http://127.0.0.1:{server.server_port}", "secret")
        finally:
            server.shutdown()


class Tab:
    def __init__(self, url):
        self.http = httpx.Client(base_url=url.partition("?")[0], timeout=60)
        assert self.http.get(url).status_code == 307
        self.url = url
        self.origin = self.http.headers["origin"] = url.partition("/?")[0]

    def get(self, route, **query):
        return self.http.get(f"api/{route}", params=query)

    def entries(self):
        entries = self.get("state").json()["entries"]
        return {entry["name"]: entry["recording"] for entry in entries}

    def item(self, id):
        return self.get("state", id=id).json()["item"]

    def edit(self, id, version=None, **edit):
        version = version or self.item(id)["version"]
        return self.http.post(
            "api/edit", json={"id": id, "version": version, "edit": edit}
        )

    def correct(self, id, text, segment=0, **fields):
        return self.edit(id, kind="correct", segment=segment, text=text, **fields)

    def upload(self, name, content):
        return self.http.post("api/files", params={"name": name}, content=content)

    def microphone(self, **headers):
        cookie = "=".join(*self.http.cookies.items())
        headers = {"origin": self.origin, "cookie": cookie} | headers
        url = self.origin.replace("http", "ws") + "/api/microphone"
        return connect(url, additional_headers=headers)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "out").mkdir()
    return path


@pytest.fixture
def start(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CONFIG_ROOT", str(tmp_path / "config"))
    name = "vllm:transcription_max_file_bytes"
    metrics = f"# TYPE {name} gauge\n{name} {LIMIT}\n".encode()

    def start(path=folder, recordings=None):
        page = serve_page(client, Folder(path, recordings), port=0)
        tab = Tab(stack.enter_context(page))
        stack.enter_context(contextlib.closing(tab.http))
        return tab

    with stand_in(200, metrics) as client, contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def tab(start):
    return start()


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "interviews").mkdir()
    soundfile.write(path := tmp_path / "interviews/talk.wav", TONE, 8000)
    return path


def transcript_of(recording, text="Hello Ida."):
    segment = {"start": 0, "end": 2, "speaker": "0", "text": text}
    transcript = SavedTranscript.from_dict({"duration": 2, "segments": [segment]})
    transcript.recording = RecordingFile.of(recording)
    return transcript


def visible_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.name for path in files if path.name != "lock")


@pytest.mark.parametrize("path", sorted(SAVED.parent.glob("version_1*.json")))
def test_an_edit_changes_nothing_else_in_a_released_transcript(tab, folder, path):
    copy, before = shutil.copy(path, folder / "a.json"), json.loads(path.read_bytes())
    text = tab.item("a.json")["transcript"]["segments"][0]["text"]
    assert tab.correct("a.json", text).status_code == 200
    assert json.loads(copy.read_bytes()) == SavedTranscript.from_dict(before).to_dict()


def test_a_correction_keeps_the_users_own_fields(tab, folder):
    shutil.copy(WITH_GAPS, path := folder / "a.json")
    tab.correct("a.json", "Before\nthat.")
    saved = json.loads(path.read_bytes())
    assert saved["segments"][0]["text"] == "Before that."
    assert saved["segments"][0]["note"] and saved["words"][0]["checked"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"kind": "correct", "segment": 99, "text": "a"}, "makes no sense"),
        ({"kind": "correct", "segment": 0, "text": "a", "speaker": "a\0"}, "control"),
        ({"kind": "correct", "segment": 0, "text": "a b", "split_at": 9}, "between"),
        ({"kind": "rename", "speakers": ["0"], "name": " "}, "needs a name"),
        ({"kind": "restore", "to": "0"}, "no longer known"),
        ({"kind": "other"}, "makes no sense"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(tab, folder, edit, message):
    shutil.copy(SAVED, path := folder / "a.json")
    answer = tab.edit("a.json", **edit)
    assert answer.status_code == 400 and message in answer.text
    assert path.read_bytes() == SAVED.read_bytes()


def test_an_edit_waits_for_the_commands_lock_and_sees_its_change(tab, folder):
    shutil.copy(SAVED, path := folder / "a.json")
    version = tab.item("a.json")["version"]
    with ThreadPoolExecutor() as pool, lock_folder(folder):
        editing = pool.submit(tab.correct, "a.json", "Lost?", version=version)
        time.sleep(0.3)
        assert not editing.done()
        shutil.copy(WITH_GAPS, path)
    assert editing.result().status_code == 409
    assert path.read_bytes() == WITH_GAPS.read_bytes()


def run_command(folder, recording, overwrite=False):
    wanted = Wanted(["json", "txt"], {}, {}, {}, Glossary(), overwrite, None, set())
    return Outputs(folder, Input(recording, "talk"), wanted)


def test_the_command_takes_the_pages_edit_as_a_correction(tab, folder, recording):
    run_command(folder, recording).write(transcript_of(recording), "model")
    tab.correct("talk.json", "Hello Ada.")
    assert run_command(folder, recording).write_saved()
    assert "Hello Ada." in (folder / "talk.txt").read_text()
    assert not run_command(folder, recording).is_due
    saved = json.loads((folder / "talk.json").read_bytes())
    assert saved["recording"]["path"] == "../interviews/talk.wav"


def test_the_command_keeps_an_edit_made_while_it_transcribed(tab, folder, recording):
    run_command(folder, recording).write(transcript_of(recording), "model")
    outputs = run_command(folder, recording, overwrite=True)
    tab.correct("talk.json", "Hello Ada.")
    outputs.write(transcript_of(recording, "Anew."), "model")
    texts = [tab.item(id)["transcript"]["segments"][0]["text"] for id in tab.entries()]
    assert texts == ["Anew.", "Hello Ada."]


def test_a_new_transcript_goes_where_the_command_looks(folder, recording):
    (nested := recording.parent / "a").mkdir()
    for name in ("talk.wav", "talk.mp4"):
        shutil.copy(recording, nested / name)
    found = Folder(folder, recording.parent)
    paths = [next(found.transcript_paths(file)) for file in found.recordings()]
    names = ["talk.json", "a/talk.mp4.json", "a/talk.wav.json"]
    assert paths == [folder / name for name in names]

    store.add(transcript_of(recording), paths)
    assert run_command(folder, recording).write_saved()
    assert "Hello Ida." in (folder / "talk.txt").read_text()


def test_a_stored_note_of_an_unfinished_run_is_taken_up(
    start, folder, recording, monkeypatch
):
    asked = queue.Queue()

    async def transcribe(self, draft, file, suffix, fields):
        asked.put(fields)

    monkeypatch.setattr(Client, "transcribe", transcribe)
    shutil.copy(recording, folder)
    shutil.copy(Path(__file__).with_name("page_note_1.run"), Folder(folder).own)
    start()
    fields = asked.get(timeout=60)
    assert (fields["hotwords"], fields["max_speakers"]) == ("Ada, vLLM", 2)


def test_nothing_outside_the_folder_is_served(tab, folder, recording):
    transcript_of(recording).save(folder / "talk.json")
    transcript_of(recording).save(outside := recording.with_suffix(".json"))
    (folder / "link.wav").symlink_to(recording)
    (folder / "link.json").symlink_to(outside)
    (folder / "linked").symlink_to(recording.parent)
    assert tab.entries() == {"talk.json": None}
    assert "--recordings" in tab.item("talk.json")["absence"]
    for stem in ("link", "linked/talk", "../interviews/talk", outside.with_suffix("")):
        assert tab.get("sound", id=f"{stem}.wav").status_code == 400
        assert "transcript" not in tab.item(f"{stem}.json")
        choice = tab.edit("talk.json", kind="recording", recording=f"{stem}.wav")
        assert choice.status_code == 400
    assert tab.http.get("%2e%2e/page.py").status_code == 404


@pytest.mark.parametrize("is_named", [True, False])
def test_recordings_beside_the_output_folder(start, folder, recording, is_named):
    transcript_of(recording).save(folder / "talk.json")
    tab = start(folder, recording.parent) if is_named else start(folder.parent)
    (id,) = tab.entries()
    assert tab.get("sound", id=tab.item(id)["recording"]["id"]).status_code == 200

    soundfile.write(recording, -TONE, 8000)
    assert "talk.wav is no longer the recording" in tab.item(id)["absence"]
    assert len(tab.entries()) == 2


def test_the_folder_may_lie_in_that_of_the_recordings(start, folder, recording):
    tab = start(folder, folder.parent)
    soundfile.write(file := io.BytesIO(), -TONE, 8000, format="WAV")
    id = tab.upload("new.wav", file.getvalue()).json()["id"]
    assert tab.item(id)["name"] == "new.wav"
    assert list(tab.entries()) == ["interviews/talk.wav", "new.wav"]


def test_a_folder_of_redacted_copies_is_left_alone(start, folder):
    (record := folder / "copies" / REDACTED_RECORD).parent.mkdir(parents=True)
    record.touch()
    shutil.copy(SAVED, folder / "copies/a.json")
    assert start().entries() == {}
    with pytest.raises(PageError, match="for redacted copies alone"):
        start(folder / "copies/new")


def test_every_route_needs_the_token_and_writes_need_the_origin(start, folder, capfd):
    shutil.copy(SAVED, folder / "a.json")
    tab = start()
    for route in ("", "main.js", "api/state", "api/sound?id=a", "?token=wrong%ff"):
        assert httpx.get(f"{tab.origin}/{route}").status_code == 403
    for headers in ({"cookie": "a=b"}, {"origin": "http://127.0.0.1:1"}):
        with pytest.raises(InvalidStatus, match="403"):
            tab.microphone(**headers)
    tab.http.headers["origin"] = "http://127.0.0.1:1"
    assert tab.correct("a.json", "Forged.").status_code == 403
    assert tab.upload("b.json", SAVED.read_bytes()).status_code == 403

    token = tab.url.partition("=")[2]
    assert token not in "".join(capfd.readouterr())
    assert token not in start(folder.with_name("other")).url
    assert (folder.parent / "config/page_secret").stat().st_mode & 0o077 == 0
    with pytest.raises(PageError, match="Another page is working on"):
        start()


def test_a_large_upload_is_refused_before_its_body_comes(tab, folder):
    address, cookie = urlsplit(tab.url), "=".join(*tab.http.cookies.items())
    with socket.create_connection((address.hostname, address.port)) as line:
        line.sendall(
            f"POST /api/files?name=a.wav HTTP/1.1\r\nhost: {address.netloc}\r\n"
            f"origin: {tab.origin}\r\ncookie: {cookie}\r\n"
            f"content-length: {LIMIT + 1}\r\n\r\n".encode()
        )
        assert line.recv(12) == b"HTTP/1.1 400"
    assert "the limit is 1 MiB" in tab.get("room", name="a", size=LIMIT + 1).text
    assert tab.upload("a.wav", iter([b"of no stated size"])).status_code == 400
    assert visible_files(folder) == []


@pytest.mark.parametrize("name", ["notes.json", "notes.mp3"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\xfb\x90"])
def test_a_bad_file_is_refused_in_plain_words(tab, folder, name, content):
    answer = tab.upload(name, content)
    assert answer.status_code == 400 and "parameter" not in answer.text
    assert visible_files(folder) == []


@pytest.mark.parametrize(
    "name", ["../../a.wav", ".a.wav", "a\0\n.wav", "é" * 300 + ".wav"]
)
def test_an_upload_stays_in_the_folder_and_is_stored_once(tab, folder, recording, name):
    (id,) = {tab.upload(name, recording.read_bytes()).json()["id"] for _ in range(2)}
    assert [path.name for path in folder.glob("*.wav")] == [tab.item(id)["name"]]


def test_a_name_need_not_be_unicode(tab, folder, recording):
    path = Path(shutil.copy(recording, folder / os.fsdecode(b"Zo\xe9.wav")))
    transcript_of(path).save(path.with_suffix(".json"))
    assert tab.entries() == {"Zo\ufffd.json": "Zo\ufffd.wav"}
    assert tab.correct("Zo%E9.json", "Hello.").status_code == 200


def test_a_recording_at_the_limit_goes_on_in_another_file(tab, folder):
    greeting = {"rate": 8000, "time": "2026-03-04T05:06:07Z"}
    packet = bytes(LIMIT // 2)
    for last in (packet, "stop"):
        with tab.microphone() as line:
            for message in (json.dumps(greeting), packet, last):
                line.send(message)
            greeting["id"] = json.loads(line.recv())["id"]
            with contextlib.suppress(ConnectionClosed):
                assert {json.loads(message)["saved"] for message in line} == {
                    LIMIT // 2
                }
    frames = {path.name: soundfile.info(path).frames for path in folder.glob("*.wav")}
    names = ["2026-03-04 05.06.07.wav", "2026-03-04 05.06.07-2.wav"]
    assert frames == dict.fromkeys(names, LIMIT // 4)


def test_sound_that_no_browser_plays_is_converted(tab, folder):
    with av.open(folder / "call.wma", "w") as file:
        stream = file.add_stream("wmav2", 8000, layout="mono", bit_rate=32000)
        frame = av.AudioFrame.from_ndarray(TONE[None], "fltp", "mono")
        frame.rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])
    assert tab.get("prepare", id="call.wma").json() == {"has_picture": False}
    samples, rate = soundfile.read(io.BytesIO(tab.get("sound", id="call.wma").content))
    assert len(samples) / rate == pytest.approx(2, abs=0.1)
    assert samples.std() == pytest.approx(TONE.std(), rel=0.1)


def test_an_unfinished_draft_keeps_every_word_and_says_where_it_stopped():
    draft = Draft()
    first = {"start": 0, "end": 2, "speaker": "0", "text": "Hello."}
    draft.add({"type": "transcript.text.delta", "delta": "Hello.", "duration": 60})
    draft.add({"type": "transcript.text.segment", **first})
    draft.add({"type": "transcript.text.delta", "delta": " And"})
    draft.add({"type": "transcript.text.delta", "delta": " then"})

    kept = draft.finish()
    assert [(s.speaker, s.text) for s in kept.segments] == [
        ("0", "Hello."),
        (None, "And then"),
        (None, "[Not transcribed 00:00:02 to 00:01:00]"),
    ]
    (warning,) = kept.warnings
    assert (kept.finish_reason, warning.code) == ("length", "stopped")
    assert 2 < warning.start == kept.segments[-2].end < 4


def test_a_live_draft_has_the_sessions_warnings():
    draft = Draft(duration=9)
    error = {"code": "loop", "message": "It looped."}
    draft.add({"type": LIVE + "failed", "error": error, "start": 3, "end": 6})
    gap = "[Not transcribed 00:00:03 to 00:00:06]"
    times = {"start": 3, "end": 6}
    draft.add({"type": LIVE + "segment", "speaker": "", "text": gap, **times})
    draft.add({"type": "input_audio_buffer.cleared"})
    saved = json.loads(draft.finish().format("json"))
    assert saved["warnings"] == [error | {"start": 3, "end": 6}]
    assert saved["finish_reason"] != "stop"
    assert saved["text"] == gap and "is_gap" not in saved["segments"][0]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, b'{"error": {"message": "Bad key: secret"}}', "refused the key"),
        (503, b'{"error": {"message": "Shutting down."}}', "Shutting down."),
        (502, b"<html>", "answered with 502"),
        (200, b"<html>", "does not answer as vLLM does"),
    ],
)
async def test_a_bad_answer_gets_a_plain_message(status, body, message):
    with stand_in(status, body) as client:
        assert await client.max_file_bytes() == 2048 * 2**20
        with pytest.raises(ServerError, match=message) as caught:
            await client.transcribe(Draft(), io.BytesIO(), ".wav", {})
    assert "secret" not in str(caught.value)
