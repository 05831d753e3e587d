# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the example page does to a transcript, without a browser or a server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from examples.speech_to_text.vibevoice_asr.web import editing
from examples.speech_to_text.vibevoice_asr.web.actions import Actions, Tab
from examples.speech_to_text.vibevoice_asr.web.client import Client
from examples.speech_to_text.vibevoice_asr.web.draft import Draft
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

SAVED = Path(__file__).with_name("saved") / "version_1.json"
WITH_GAPS = SAVED.with_name("version_1_gaps.json")
LIVE = "conversation.item.input_audio_transcription."


@pytest.fixture
def transcript():
    words = [("Hello", 0, 1, "0"), ("Ida.", 1.5, 2, "0"), ("Hi.", 3, 4, "1")]
    answer = {
        "duration": 5,
        "text": "Hello Ida. Hi.",
        "segments": [
            {"start": 0, "end": 2, "speaker": "0", "text": "Hello Ida."},
            {"start": 3, "end": 4, "speaker": "1", "text": "Hi."},
        ],
        "words": [
            dict(zip(("word", "start", "end", "speaker"), word), probability=0.5)
            for word in words
        ],
    }
    return editing.to_browser(SavedTranscript.from_dict(answer))


@pytest.fixture
def actions(tmp_path):
    return Actions(Client("http://127.0.0.1", "none"), tmp_path)


@pytest.mark.parametrize("format", ["json", "txt", "srt", "vtt"])
@pytest.mark.parametrize("path", [SAVED, WITH_GAPS])
def test_a_transcript_comes_back_from_the_browser_unchanged(path, format):
    saved = SavedTranscript.load(path)
    # JavaScript has only one kind of number.
    sent = json.loads(json.dumps(editing.to_browser(saved)), parse_int=float)
    saved.tokens = []
    assert editing.export(sent, format) == saved.format(format)


def test_the_recording_comes_back_from_the_browser(actions):
    path = SAVED.with_name("version_1_recording.json")
    sent = json.loads(json.dumps(actions.open(str(path))["transcript"]))
    assert json.loads(editing.export(sent, "json")) == json.loads(path.read_bytes())


def test_a_corrected_word_keeps_its_time_and_is_no_longer_doubtful(transcript):
    (segment,) = editing.correct(transcript["segments"][0], "Hello\nAda.")
    assert segment["text"] == "Hello Ada."
    assert [(w["text"], w["start"], w["probability"]) for w in segment["words"]] == [
        ("Hello", 0, 0.5),
        (" Ada.", 1.5, None),
    ]


def test_a_correction_keeps_the_users_own_fields():
    first = editing.to_browser(SavedTranscript.load(WITH_GAPS))["segments"][0]
    segments = editing.correct(first, "Before that.")
    saved = json.loads(editing.export({"duration": 1, "segments": segments}, "json"))
    assert saved["segments"][0]["note"] and saved["words"][0]["checked"]


def test_a_gap_that_is_typed_in_is_no_longer_missing():
    transcript = editing.to_browser(SavedTranscript.load(SAVED))
    segments = transcript["segments"]
    assert [segment["is_gap"] for segment in segments] == [False] * 4 + [True, False]
    segments[4:5] = editing.correct(segments[4], "What was said.")
    outcome = editing.review(transcript)
    assert outcome == {"finish_reason": "stop", "warnings": [], "gaps": []}
    assert "Not transcribed" not in editing.export(transcript | outcome, "txt")


def test_a_blank_text_deletes_the_segment(transcript):
    assert editing.correct(transcript["segments"][0], " \n") == []


def test_a_segment_without_word_times_gets_some():
    segment = {"start": 2, "end": 4, "speaker": None, "text": "old"}
    (corrected,) = editing.correct(segment, "one two")
    assert [(w["start"], w["end"]) for w in corrected["words"]] == [(2, 3), (3, 4)]


@pytest.mark.parametrize(
    ("name", "speakers", "names"),
    [("Ada", ["0", "Ada"], ["Ada"]), ("0", ["0"] * 2, [])],
)
def test_renaming_and_merging(transcript, name, speakers, names):
    renamed = editing.rename(transcript, "1", name)
    assert renamed == {"speakers": speakers, "known_speaker_names": names}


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


def test_sound_that_no_browser_plays_is_converted(actions, tmp_path):
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5) / 2
    with av.open(tmp_path / "call.wma", "w") as file:
        stream = file.add_stream("wmav2", 8000, layout="mono", bit_rate=32000)
        frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
        frame.rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])
    sound = actions.prepare_sound(str(tmp_path / "call.wma"))
    samples, rate = soundfile.read(tmp_path / Path(sound["url"]).name)
    assert sound["duration"] == len(samples) / rate == pytest.approx(2, abs=0.1)
    assert samples.std() == pytest.approx(tone.std(), rel=0.1)


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\xfb\x90"])
def test_a_bad_file_is_named_in_a_message(actions, tmp_path, content):
    (path := tmp_path / "notes.json").write_bytes(content)
    for update in (actions.open(str(path)), actions.prepare_sound(str(path))):
        assert update["error"].startswith("notes.json: ")
        assert "transcript" not in update and "url" not in update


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
async def test_a_bad_answer_gets_a_plain_message(tmp_path, status, body, message):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        client = Client(f"http://127.0.0.1:{server.server_port}", "secret")
        updates = Actions(client, tmp_path).transcribe(str(SAVED), "", 0, Tab())
        *_, last = [update async for update in updates]
    assert last["done"] and not last["whole"]
    assert message in last["error"] and "secret" not in last["error"]
