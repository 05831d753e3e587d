# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""/v1/audio/transcriptions on the real engine, read with the official client."""

import html
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import pybase64
import pytest
import regex as re
import soundfile
import srt
import webvtt
from openai.types import audio as types
from pydantic import TypeAdapter

from ...multimodal.media.audio_files import save, worker_processes
from . import scripted
from .audio import RATE, encode, sound, user
from .scripted import SPEECH
from .server import CPU_ENV, SMALL

CLIP = encode(sound(3 * RATE))
MINUTE = encode(sound(60 * RATE))
TOO_LONG = encode(np.zeros(25 * 3600), rate=1)
MEETING = [
    (0, 0.25, "", "[Music]"),
    (0.25, 1.13, "0", SPEECH),
    (1.5, 3, "1", "Until next time."),
]
TEXT = f"[Music] {SPEECH} Until next time."
FLAGS = [*SMALL, "--dtype=float32", "--served-model-name=m"]
FORMATS = ["json", "text", "verbose_json", "diarized_json", "srt", "vtt"]


@pytest.fixture(scope="module")
def checkpoint(scripted_checkpoint):
    return scripted_checkpoint


@pytest.fixture(scope="module")
def server(scripted_server):
    return scripted_server


def post(server, script="meeting", file=CLIP, **options):
    options.setdefault("prompt", scripted.SCRIPTS[script][0])
    create = server.client.audio.transcriptions.with_raw_response.create
    return create(model="m", file=file, **options).http_response


def read(response, kind):
    return kind.model_validate_json(response.read())


def stream(server, script="meeting", **options):
    lines = list(post(server, script, stream=True, **options).iter_lines())
    *data, last = (line.removeprefix("data: ") for line in lines if line[:1] == "d")
    assert last == "[DONE]"
    return [TypeAdapter(types.TranscriptionStreamEvent).validate_json(x) for x in data]


def fields(segments):
    return [(s.start, s.end, s.speaker or "", s.text) for s in segments]


def test_json_and_text_are_the_spoken_words(server):
    answer = read(post(server), types.Transcription)
    assert (answer.text, answer.finish_reason, answer.usage.seconds) == (
        TEXT,
        "stop",
        3,
    )
    plain = post(server, response_format="text")
    assert plain.headers["content-type"] == "text/plain; charset=utf-8"
    assert plain.text == TEXT


@pytest.mark.parametrize(
    ("format", "kind"),
    [
        ("verbose_json", types.TranscriptionVerbose),
        ("diarized_json", types.TranscriptionDiarized),
    ],
)
def test_segments_have_times_and_speakers(server, format, kind):
    options = {"timestamp_granularities": ["segment"], "chunking_strategy": "auto"}
    answer = read(post(server, response_format=format, **options), kind)
    assert (fields(answer.segments), answer.text, answer.duration) == (MEETING, TEXT, 3)


def test_subtitles_show_the_speaker(server):
    spoken = " ".join(SPEECH.split())
    whole = {"extra_body": {"max_line_width": 0}}
    cues = srt.parse(post(server, response_format="srt", **whole).text)
    assert [(c.end.total_seconds(), c.content) for c in cues] == [
        (0.25, "[Music]"),
        (1.13, f"Speaker 0: {spoken}"),
        (3, "Speaker 1: Until next time."),
    ]
    cues = webvtt.from_string(post(server, response_format="vtt", **whole).text)
    assert [(c.start, c.voice, html.unescape(c.text)) for c in cues] == [
        ("00:00:00.000", None, "[Music]"),
        ("00:00:00.250", "Speaker 0", spoken),
        ("00:00:01.500", "Speaker 1", "Until next time."),
    ]


@pytest.mark.parametrize(
    ("style", "width", "count", "labels"),
    [
        ({}, 42, 2, 2),
        ({"max_line_width": 20, "max_line_count": 1}, 20, 1, 2),
        ({"speaker_labels": False}, 42, 2, 0),
    ],
)
def test_cues_keep_to_their_limits(server, style, width, count, labels):
    text = post(server, response_format="srt", extra_body=style).text
    cues = [cue.content.splitlines() for cue in srt.parse(text)]
    assert max(map(len, cues)) <= count
    assert max(len(line) for lines in cues for line in lines) <= width
    assert text.count("Speaker ") == labels
    assert "Until" in text and "你好" in text
    assert stream(server, response_format="srt", extra_body=style)[-1].subtitles == text


@pytest.mark.parametrize("granularities", [["word"], ["word", "segment"]])
def test_words_have_times_and_speakers(server, granularities):
    options = {"timestamp_granularities": granularities}
    response = post(server, response_format="verbose_json", **options)
    answer = read(response, types.TranscriptionVerbose)
    assert "".join(w.word for w in answer.words).replace(" ", "") == "".join(
        TEXT.split()
    )
    assert (answer.word_timing, answer.warnings) == ("estimated", [])
    assert [(w.word, w.speaker) for w in answer.words[:: len(answer.words) - 1]] == [
        ("[Music]", None),
        ("time.", "1"),
    ]
    assert all(1.5 <= w.start < w.end <= 3 for w in answer.words[-3:])
    assert bool(answer.segments) == ("segment" in granularities)
    assert stream(server, **options)[-1].words == response.json()["words"]


@pytest.mark.parametrize("format", FORMATS)
def test_no_speech_is_an_empty_transcript(server, format):
    response = post(server, "nothing", response_format=format)
    assert response.headers["x-finish-reason"] == "stop"
    text = response.json()["text"] if "json" in format else response.text
    assert text.strip() == ("WEBVTT" if format == "vtt" else "")


GAP = r"\[Not transcribed 00:00:\d\d to 00:0[01]:\d\d\]"
# script, options: the finish reason, and a pattern of the segments' texts
ENDINGS = [
    ("meeting", {}, "stop", re.escape("|".join(s[3] for s in MEETING))),
    ("nothing", {}, "stop", ""),
    (
        "meeting",
        {"max_completion_tokens": 3},
        "length",
        rf'.Music.\|She said "no" .*--\|{GAP}',
    ),
    # The server skips 2, 4, 8, 16 and 30 s, and the model fails in the same way.
    ("broken off", {}, "length", rf"(Fair start\|You saw\|{GAP}\|?){{5}}"),
    ("five loops", {}, "stop", r"Long start(\|Part \d( la\d){1,9} ok\d){5}\|Goodbye\."),
    ("word loop", {}, "stop", r"Good start\|We saw( lalala){1,9} end\."),
    ("segment loop", {}, "stop", r"Nice start(\|Thank you\.){1,9}\|Goodbye\."),
    (
        "endless loop",
        {},
        "repetition",
        rf"(Fine start\|They saw dadada\|{GAP}\|?){{5}}",
    ),
]


def test_a_clients_request_id_is_logged_without_control_characters(server):
    httpx.post(
        f"{server.url}/v1/audio/transcriptions",
        files={"file": MINUTE},
        data={"prompt": "Q"},
        headers={b"X-Request-Id": b"a\x9b2J\tb"},
        timeout=None,
    ).raise_for_status()
    assert r"a\x9b2J\tb: outcome=stop" in server.log


@pytest.mark.parametrize(("script", "extra", "reason", "pattern"), ENDINGS)
def test_every_ending_is_named_and_streams_agree(
    server, script, extra, reason, pattern
):
    options = {"file": MINUTE, "extra_body": extra}
    logged = server.log.count(f"outcome={reason} duration=60.0s")
    response = post(server, script, response_format="diarized_json", **options)
    whole = read(response, types.TranscriptionDiarized)
    assert response.headers["x-finish-reason"] == whole.finish_reason == reason
    assert re.fullmatch(pattern, "|".join(s.text for s in whole.segments))
    assert server.log.count(f"outcome={reason} duration=60.0s") == logged + 1
    assert bool(whole.warnings) == (reason != "stop")

    *deltas, done = events = stream(server, script, **options)
    assert "".join(delta.delta for delta in deltas) == done.text == whole.text
    assert "".join(e.choices[0]["delta"]["content"] for e in events) == whole.text
    assert done.finish_reason == done.choices[0]["finish_reason"] == reason

    *events, done = stream(server, script, response_format="diarized_json", **options)
    closed = [e.model_dump() for e in events if e.type == "transcript.text.segment"]
    assert closed == [segment.model_dump() for segment in whole.segments]
    deltas = [e for e in events if e.type == "transcript.text.delta"]
    for segment in whole.segments:
        words = "".join(d.delta for d in deltas if d.segment_id == segment.id)
        assert words.strip() == segment.text
    assert (done.text, done.finish_reason) == (whole.text, reason)
    assert done.warnings == whole.warnings


@pytest.mark.parametrize(
    ("script", "extra", "code", "start"),
    [
        ("broken off", {}, "broken_off", 0.5),
        ("endless loop", {}, "loop", 0.5),
        ("meeting", {"max_completion_tokens": 3}, "max_completion_tokens", 0.25),
    ],
)
def test_what_is_left_out_is_told(server, script, extra, code, start):
    options = {"file": encode(sound(2 * RATE)), "extra_body": extra}
    (warning,) = post(server, script, **options).json()["warnings"]
    assert (warning["code"], warning["start"], warning["end"]) == (code, start, 2)
    plain = post(server, script, response_format="srt", **options)
    assert plain.headers["x-transcription-warnings"] == code


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_shows_a_gap(server, format):
    options = {"file": encode(sound(2 * RATE)), "response_format": format}
    response = post(server, "broken off", **options)
    text = response.json()["text"] if "json" in format else response.text
    assert text.strip().endswith("[Not transcribed 00:00:00 to 00:00:02]")


def test_a_gap_has_words_and_a_token_but_no_speaker(server):
    options = {"include": ["logprobs"], "timestamp_granularities": ["word"]}
    options |= {"response_format": "diarized_json", "file": encode(sound(2 * RATE))}
    answer = post(server, "broken off", **options).json()
    assert answer["gaps"] == [{"start": 0.5, "end": 2}]
    assert " ".join(word["word"] for word in answer["words"]) == answer["text"]
    assert {(w["speaker"], "probability" in w) for w in answer["words"][-5:]} == {
        (None, False)
    }
    *events, done = stream(server, "broken off", **options)
    deltas = [event for event in events if event.type == "transcript.text.delta"]
    assert "".join(t.token for d in deltas for t in d.logprobs) == answer["text"]
    assert done.gaps == answer["gaps"]


def test_a_files_damage_is_a_gap_in_its_place(server):
    data = save(sound(120 * RATE), RATE, "flac", "flac")
    start, size = len(data) // 12, len(data) // 24
    data = data[:start] + bytes(size) + data[start + size :]
    options = {"file": data, "extra_body": {"window_seconds": 20}}
    answer = post(server, response_format="diarized_json", **options).json()
    (unlinked, warning), (gap,) = answer["warnings"], answer["gaps"]
    assert unlinked["code"] == "no_voice_model"
    assert gap == {"start": warning["start"], "end": warning["end"]}
    assert (warning["code"], answer["finish_reason"]) == ("damaged_audio", "stop")
    assert re.fullmatch(GAP, answer["segments"][3]["text"])
    *deltas, _ = stream(server, **options)
    assert "".join(delta.delta for delta in deltas) == answer["text"]


def test_fields_without_effect_are_named(server):
    options = {"extra_body": {"diarize": True, "max_line_count": 1}}
    options["extra_body"]["length_penalty"] = 2
    (warning,) = post(server, chunking_strategy="auto", **options).json()["warnings"]
    assert warning["code"] == "unused_fields"
    assert warning["message"].endswith(": diarize, length_penalty, max_line_count.")


def test_without_a_store_background_is_answered_at_once(server):
    answer = post(server, extra_body={"background": True}).json()
    assert answer["text"] == TEXT
    assert "VLLM_TRANSCRIPTION_STORE" in answer["warnings"][0]["message"]


@pytest.mark.parametrize("script", ["meeting", "five loops", "broken off"])
def test_tokens_add_up_to_the_text_through_escapes_and_retries(server, script):
    options = {"file": encode(sound(42 * RATE)), "include": ["logprobs"]}
    answer = post(server, script, **options).json()
    assert "".join(entry["token"] for entry in answer["logprobs"]) == answer["text"]
    assert all(entry["logprob"] <= 0 for entry in answer["logprobs"])


def test_docs_show_the_fields(server):
    schemas = httpx.get(f"{server.url}/openapi.json").json()["components"]["schemas"]
    asked = {"keywords[]", "known_speaker_names[]", "window_seconds", "max_line_width"}
    asked |= {"file", "file_url", "metadata"}
    assert asked <= schemas["TranscriptionForm"]["properties"].keys()
    for name in ("TextResponse", "VerboseResponse", "DiarizedResponse", "DoneEvent"):
        assert {"finish_reason", "warnings", "words"} <= set(
            schemas[name]["properties"]
        )


def test_loop_is_retried_three_times_from_the_prefix_cache(server):
    names = ["vllm:transcription_loop_retries_total", "vllm:prefix_cache_hits_total"]
    before = [server.metric(name) for name in names]
    post(server, "endless loop", file=encode(sound(60 * RATE, seed=1)))
    retries, hits = (server.metric(name) - n for name, n in zip(names, before))
    assert retries == 3 * 5  # Five passes, with a skip after each.
    assert hits >= 3 * 384


@pytest.mark.parametrize("likeliest", [{"top_k": 1}, {"top_p": 0.1}])
def test_retries_keep_the_requests_sampling(server, likeliest):
    # Only a token other than the likeliest ends this loop.
    response = post(server, "word loop", temperature=0.2, extra_body=likeliest)
    assert response.headers["x-finish-reason"] == "repetition"


def wait_until_running(server, count):
    deadline = time.monotonic() + 20
    while server.metric("vllm:num_requests_running") != count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_stream_sends_as_it_goes_keeps_alive_and_is_freed_on_disconnect(server):
    response = post(
        server, "never ending", stream=True, response_format="diarized_json"
    )
    lines = filter(None, response.iter_lines())
    data = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    assert [next(data).get("delta") for _ in range(3)] == ["Slow", " start", None]
    assert next(lines) == ": keep-alive"
    wait_until_running(server, 1)
    response.close()
    wait_until_running(server, 0)


def test_disconnect_frees_every_window(server):
    options = {"stream": True, "extra_body": {"window_seconds": 20}}
    response = post(server, "never ending", MINUTE, **options)
    wait_until_running(server, 4)
    # They leave room for others.
    assert post(server).json()["text"] == TEXT
    response.close()
    wait_until_running(server, 0)


def test_whole_request_is_freed_on_disconnect(server):
    with ThreadPoolExecutor() as pool:
        request = pool.submit(post, server, "never ending", timeout=3)
        wait_until_running(server, 1)
        assert isinstance(request.exception(), openai.APITimeoutError)
    wait_until_running(server, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"extra_body": {"hotwords": "B"}},
        {"extra_body": {"hotwords": ["B", "other"]}},
        {"keywords": ["B", "other"]},
        {"keywords": ["other", "B"]},
        {"keywords": ["B"], "prompt": "a topic", "extra_body": {"hotwords": "more"}},
    ],
)
def test_context_reaches_the_prompt(server, options):
    assert post(server, **{"prompt": "", **options}).json()["text"] == ""
    assert post(server, prompt="other").json()["text"] != ""


@pytest.mark.parametrize("name", ["hotwords", "keywords", "keywords[]"])
@pytest.mark.parametrize("words", [["B", "other"], ["other", "B"]])
def test_repeated_field_is_a_list(server, name, words):
    url = f"{server.url}/v1/audio/transcriptions"
    answer = httpx.post(url, files={"file": CLIP}, data={name: words}).json()
    assert (answer["text"], answer["warnings"]) == ("", [])


def test_languages_stand_for_language(server):
    options = {"response_format": "verbose_json", "languages": ["ja", "en"]}
    answer = post(server, **options).json()
    assert (answer["language"], answer["warnings"]) == ("ja", [])
    assert answer["text"] == TEXT.replace("你好 ", "你好")


@pytest.mark.parametrize("language", ["auto", "", "en-US", "Klingon"])
def test_no_language_is_refused(server, language):
    assert post(server, language=language).json()["text"] == TEXT


def chat_url(data):
    return f"data:audio/aac;base64,{pybase64.b64encode(data).decode()}"


def known(*references, names=("Ada",)):
    urls = [r if isinstance(r, str) else chat_url(encode(r)) for r in references]
    return {"known_speaker_names": list(names), "known_speaker_references": urls}


VOICE = sound(3 * RATE)
BAD = [
    (known(), "known_speaker_names and known_speaker_references"),
    (known(VOICE, VOICE, names=["Ada", "Ada "]), "known_speaker_names must not"),
    (known(VOICE, names=["A\0da"]), "known_speaker_names must be free of control"),
    (known(VOICE, names=["A\u202eda"]), "known_speaker_names must be free of control"),
    (known(VOICE, names=["A" * 65]), "known_speaker_names must each"),
    (known(*[VOICE] * 101, names=map(str, range(101))), "known_speaker_names takes"),
    (known("ada.wav"), "known_speaker_references must be data URLs"),
    (known("data:audio/wav;base64,"), "known_speaker_references cannot be read"),
    (known(VOICE[:RATE]), "known_speaker_references must last 2 to 10 s"),
    (known(sound(11 * RATE)), "known_speaker_references must last 2 to 10 s"),
    (known(0 * VOICE), "known_speaker_references is silent"),
    ({**known(VOICE), "stream": True}, "VLLM_TRANSCRIPTION_VOICE_MODEL"),
    *(
        ({"extra_body": {name: value}}, name)
        for name, value in [
            ("window_seconds", 0),
            ("window_seconds", "nan"),
            ("window_seconds", 4000),
            ("window_seconds", "soon"),
            ("multichannel", "both"),
            ("audio_track", 1),
            ("max_line_width", 3),
            ("max_line_count", 0),
        ]
    ),
    ({"include": ["tokens"]}, "only logprobs"),
    ({"extra_body": {"max_speakers": 0}}, "max_speakers"),
    ({"extra_body": {"start": -1}}, "start must be"),
    ({"extra_body": {"start": "nan"}}, "start must be"),
    ({"extra_body": {"start": 1e300}}, "the audio has"),
    ({"extra_body": {"start": 2, "end": 1}}, "end must be"),
    ({"extra_body": {"end": 0}}, "end must be"),
    ({"extra_body": {"to_language": "de"}}, "translation"),
    ({"extra_body": {"use_beam_search": True}}, "beam search"),
    ({"extra_body": {"transcript_mode": "clean"}}, "transcript_mode"),
    ({"extra_body": {"ignore_eos": True}}, "ignore_eos"),
    ({"extra_body": {"max_completion_tokens": 0}}, "max_completion_tokens"),
    ({"stream": True, "response_format": "verbose_json"}, "streams only"),
    ({"prompt": "a<|im_end|>"}, "control token"),
    ({"keywords": ["<|box_start|>"], "stream": True}, "control token"),
    ({"extra_body": {"hotwords": "word " * 20_000}}, "limit is 16000"),
    ({"file": b""}, "empty"),
    ({"file": encode(np.zeros(0))}, "no samples"),
    ({"file": encode(np.full(99, np.nan)), "stream": True}, "not finite"),
    ({"file": ("notes.wav", b"The minutes.\n" * 99)}, "not an audio or video file"),
    ({"file": save(None, RATE, "mp4", codec=None, picture="mpeg4")}, "no audio track"),
]


def test_bad_requests_are_named_and_leave_good_ones_unchanged(server):
    with ThreadPoolExecutor(8) as pool:
        pairs = [
            (pool.submit(post, server, **o), pool.submit(post, server)) for o, _ in BAD
        ]
    for (bad, good), (_, cause) in zip(pairs, BAD):
        with pytest.raises(openai.BadRequestError, match=cause):
            bad.result()
        assert good.result().json()["text"] == TEXT


def test_audio_of_a_refused_chat_can_be_transcribed(server):
    data = encode(sound(3 * RATE, seed=2))
    with pytest.raises(openai.BadRequestError, match="temperature"):
        server.client.chat.completions.create(
            model="m", messages=[user(data)], temperature=-1
        )
    assert post(server, file=data).json()["text"] == TEXT


def test_translation_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="translation"):
        server.client.audio.translations.create(model="m", file=CLIP)


def test_unknown_model_is_not_found(server):
    with pytest.raises(openai.NotFoundError):
        server.client.audio.transcriptions.create(model="other", file=CLIP)


def sparse_wav(path, seconds):
    """Silent 48 kHz, 24-bit stereo that takes no room on disk."""
    soundfile.write(path, np.zeros((1, 2)), 48000, "PCM_24")
    header = path.read_bytes()[:40] + (size := seconds * 288_000).to_bytes(4, "little")
    with path.open("wb") as file:
        file.write(header)
        file.truncate(44 + size)
    return path


@pytest.mark.slow_test
def test_an_hour_of_wav_is_one_pass_with_no_settings(server, tmp_path):
    assert "takes is 86400 s, and 3660 s in one pass" in server.log
    with sparse_wav(tmp_path / "hour.wav", 3660).open("rb") as file:
        done = stream(server, file=file)[-1]
    assert (done.text, done.finish_reason) == (TEXT, "stop")
    assert 27450 < done.usage.input_tokens < 27450 + 128


def test_a_large_upload_is_decoded_by_a_worker_that_is_replaced_if_it_dies(server):
    assert stream(server, file=MINUTE)[-1].text == TEXT
    assert (workers := worker_processes(server.process.pid))
    for worker in workers:
        worker.kill()
        while worker.status() != "zombie":
            time.sleep(0.01)
    assert stream(server, file=MINUTE)[-1].text == TEXT


def compressed(minutes):
    return save(np.zeros(60 * 8000), 8000, "adts", "aac", to_rate=8000) * minutes


def test_chat_takes_one_pass(server):
    def chat(minutes):
        audio = {
            "type": "audio_url",
            "audio_url": {"url": chat_url(compressed(minutes))},
        }
        return server.client.chat.completions.create(
            model="m",
            messages=[
                {"role": "user", "content": [audio, {"type": "text", "text": "B"}]}
            ],
        )

    assert chat(11).choices[0].message.content == "[]"
    with pytest.raises(
        openai.BadRequestError, match="3660 s.*/v1/audio/transcriptions"
    ):
        chat(600)


def test_more_than_a_day_in_a_small_file_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="86400 s"):
        post(server, file=TOO_LONG)
    assert httpx.get(f"{server.url}/health").is_success


def test_declared_length_is_refused_before_the_body(server):
    with closing(
        HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    ) as http:
        headers = {
            "Content-Type": "multipart/form-data; boundary=b",
            "Content-Length": str(3 * 2**30),
        }
        http.request("POST", "/v1/audio/transcriptions", headers=headers)
        response = http.getresponse()
        assert response.status == 400
        assert b"VLLM_MAX_AUDIO_CLIP_FILESIZE_MB" in response.read()


def test_upload_that_cannot_be_stored_is_the_servers_fault(server):
    process = psutil.Process(server.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    # The log is a file too, and must still fit.
    process.rlimit(psutil.RLIMIT_FSIZE, (len(MINUTE) - 2**20, limits[1]))
    try:
        with pytest.raises(openai.InternalServerError, match="cannot store the upload"):
            post(server, file=MINUTE)
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert "Cannot write an upload to the temporary folder" in server.log
    assert post(server, file=MINUTE).json()["text"] == TEXT


@pytest.mark.slow_test
def test_run_batch_gives_the_same_under_the_same_limits(server, checkpoint, tmp_path):
    bodies = {format: {"response_format": format} for format in FORMATS}
    bodies["eleven minutes"] = {"file_url": chat_url(compressed(11))}
    bodies["too long"] = {"file_url": chat_url(TOO_LONG)}
    bodies["gap"] = {"max_completion_tokens": 1, "response_format": "srt"}
    bodies["bad"] = {"hotwords": {"not": "text"}}
    bodies["words"] = {"timestamp_granularities": ["word"], "hotwords": ["a", "b"]}
    windows = {"window_seconds": 20, "response_format": "diarized_json"}
    bodies["windows"] = {"file_url": chat_url(MINUTE), **windows}
    with (tmp_path / "in").open("w") as file:
        for name, body in bodies.items():
            body = {"model": "m", "file_url": chat_url(CLIP), "keywords": ["Q"], **body}
            line = {"custom_id": name, "method": "POST", "body": body}
            print(json.dumps({**line, "url": "/v1/audio/transcriptions"}), file=file)

    command = [
        Path(sys.executable).with_name("vllm"),
        "run-batch",
        "--model",
        checkpoint,
    ]
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    subprocess.run(
        [*command, *FLAGS, *files], env={**CPU_ENV, **os.environ}, check=True
    )
    lines = map(json.loads, (tmp_path / "out").read_text().splitlines())
    results = {line["custom_id"]: line for line in lines}

    for format in FORMATS:
        body = results[format]["response"]["body"]
        served = post(server, response_format=format)
        assert (
            body == served.json() if "json" in format else body["text"] == served.text
        )
        assert body["finish_reason"] == "stop"
    assert results["eleven minutes"]["response"]["body"]["text"] == TEXT
    assert re.search(GAP, results["gap"]["response"]["body"]["text"])
    assert results["words"]["response"]["body"]["words"][-1]["word"] == "time."
    served = post(server, file=MINUTE, extra_body=windows).json()
    assert results["windows"]["response"]["body"] == served
    for name, cause in [("too long", "86400 s"), ("bad", "hotwords")]:
        assert results[name]["response"]["status_code"] == 400
        assert cause in results[name]["error"]["error"]["message"]
