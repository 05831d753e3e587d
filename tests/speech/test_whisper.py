# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whisper through the transcription route, on people who read aloud."""

import io
import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import httpx
import jiwer
import numpy as np
import pysubs2
import pytest
import regex as re
import soundfile

from ..multimodal.media.audio_files import worker_processes

RATE = 16000
ROUTE = "/v1/audio/transcriptions"
WORDS = {"timestamp_granularities[]": "word"}


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    return file.getvalue()


def post(server, samples, route=ROUTE, **fields):
    files = {"file": ("speech.wav", wav(samples))}
    return httpx.post(server.url + route, files=files, data=fields, timeout=None)


def answer(server, samples, **fields):
    return post(server, samples, **fields).raise_for_status().json()


def plain(text):
    return " ".join(re.findall(r"[\w']+", text.lower()))


def error_rate(reference, text):
    return jiwer.wer(plain(reference), plain(text))


def join(paths):
    """One recording of several readers, with their text and their words' starts."""
    parts, texts, starts = [], [], []
    for path in paths:
        offset = sum(map(len, parts)) / RATE
        parts.append(soundfile.read(path, dtype="float32")[0])
        for sentence in json.loads(path.with_suffix(".json").read_text()):
            texts.append(sentence["text"])
            starts += [(word, offset + start) for word, start, _ in sentence["words"]]
    return SimpleNamespace(
        samples=np.concatenate(parts), text=" ".join(texts), starts=starts
    )


@pytest.fixture(scope="module")
def readers(shared):
    return join(sorted(shared.glob("speech/*.flac"))[1::2])


@pytest.fixture(scope="module")
def sentences(shared):
    """The news agency hired a great journalist. The bluejay flew over the building."""
    path = shared / "speech/dr5-ftlg0.flac"
    first, second = json.loads(path.with_suffix(".json").read_text())[6:8]
    samples = join([path]).samples
    return samples[round(first["start"] * RATE) : round(second["end"] * RATE)]


@pytest.fixture(scope="module")
def plain_error_rate(whisper_server, readers):
    result = answer(whisper_server, readers.samples)
    assert result.keys() == {"text", "usage"}
    return error_rate(readers.text, result["text"])


@pytest.mark.parametrize("format", ["verbose_json", "diarized_json", "srt", "vtt"])
def test_a_timed_format_has_the_words_of_plain_json(
    whisper_server, readers, plain_error_rate, format
):
    fields = {"speaker_labels": False} if format in ("srt", "vtt") else {}
    response = post(whisper_server, readers.samples, response_format=format, **fields)
    if fields:
        texts = [cue.plaintext for cue in pysubs2.SSAFile.from_string(response.text)]
    else:
        texts = [segment["text"] for segment in response.json()["segments"]]
    assert plain_error_rate < 0.5
    assert error_rate(readers.text, " ".join(texts)) <= plain_error_rate + 0.03


def test_a_stretch_has_its_words_at_their_times(whisper_server, readers):
    fields = {"response_format": "diarized_json", "start": 20, "end": 60, **WORDS}
    result = answer(whisper_server, readers.samples, **fields)
    assert (result["language"], result["finish_reason"]) == ("en", "stop")
    assert all(20 <= s["start"] <= s["end"] <= 60 for s in result["segments"])
    errors = [
        min(abs(word["start"] - start) for start in starts)
        for word in result["words"]
        if (starts := [t for text, t in readers.starts if text == plain(word["word"])])
    ]
    assert len(errors) > 40 and np.median(errors) < 0.1


def test_noise_has_no_words_and_does_not_decide_the_language(whisper_server, sentences):
    hiss = np.random.default_rng(0).normal(0, 0.001, 30 * RATE)
    samples = np.concatenate([hiss, sentences])
    result = answer(whisper_server, samples, response_format="verbose_json")
    assert (result["language"], result["warnings"]) == ("en", [])
    spoken = [s for s in result["segments"] if not s["text"].startswith(("[", "("))]
    assert plain(spoken[0]["text"]).startswith("the news agency")
    assert all(s["start"] > 29 and -1 < s["avg_logprob"] < 0 for s in spoken)


def test_a_stream_has_the_text_of_the_whole_answer(whisper_server, sentences):
    fields = {"response_format": "diarized_json", "include[]": "logprobs"}
    whole = answer(whisper_server, sentences, **fields)
    lines = post(whisper_server, sentences, stream=True, **fields).text.split("\n\n")
    *events, done = [json.loads(line[6:]) for line in lines if "{" in line]
    assert "".join(event.get("delta", "") for event in events) == whole["text"]
    assert "".join(token["token"] for token in whole["logprobs"]) == whole["text"]
    assert (done["language"], len(whole["segments"])) == ("en", 2)


def test_hotwords_change_a_spelling(whisper_server, sentences):
    assert "Bluejay" in answer(whisper_server, sentences, hotwords="Bluejay")["text"]


def test_a_small_budget_is_spent_on_the_start(whisper_server, sentences):
    fields = {"response_format": "diarized_json", "max_completion_tokens": 5}
    result = answer(whisper_server, np.tile(sentences, 14), **fields)
    assert "the news agency" in plain(result["text"])
    (warning,) = result["warnings"]
    assert warning["code"] == "max_completion_tokens"
    assert warning["end"] == pytest.approx(result["duration"], abs=0.01)


def test_a_job_keeps_the_detected_language(whisper_server, sentences):
    job = answer(whisper_server, sentences, background=True)
    url = f"{whisper_server.url}{ROUTE}/{job['id']}"
    while httpx.get(url).json()["status"] in ("queued", "in_progress"):
        time.sleep(0.2)
    result = httpx.get(f"{url}/content?response_format=verbose_json").json()
    assert result["language"] == "en" and "journalist" in result["text"]


def test_a_plain_request_past_the_stock_limit_is_transcribed(whisper_server, sentences):
    samples = np.concatenate([np.zeros(610 * RATE, np.float32), sentences])
    assert "journalist" in answer(whisper_server, samples)["text"]


def test_a_file_that_crashes_a_worker_is_not_left_to_vllm(whisper_server, sentences):
    samples = np.concatenate([sentences, np.zeros(35 * RATE, np.float32)])
    answer(whisper_server, samples, max_completion_tokens=1)
    workers = worker_processes(whisper_server.process.pid)
    for worker in workers:
        worker.suspend()
    with ThreadPoolExecutor() as pool:
        request = pool.submit(post, whisper_server, samples)
        assert not wait([request], timeout=5).done
        for worker in workers:
            worker.kill()
    assert request.result().status_code == 400
    assert "The decoder stopped" in request.result().json()["error"]["message"]
    assert whisper_server.is_healthy()


@pytest.mark.parametrize(
    ("route", "fields", "keys"),
    [
        (
            ROUTE,
            {"use_beam_search": True, "n": 2, "max_completion_tokens": 3},
            {"text", "usage"},
        ),
        ("/v1/audio/translations", {}, {"text"}),
    ],
)
def test_beam_search_and_translation_stay_with_vllm(
    whisper_server, sentences, route, fields, keys
):
    result = answer(whisper_server, sentences[: 3 * RATE], route=route, **fields)
    assert result.keys() == keys and "news" in result["text"]


@pytest.mark.parametrize(
    ("fields", "parameter"),
    [
        ({"language": "Klingon"}, "language"),
        ({"hotwords": "<|translate|>"}, "prompt"),
        ({"prompt": "word " * 300}, "prompt"),
        ({"window_seconds": 31}, "window_seconds"),
        ({"use_beam_search": True}, "use_beam_search"),
        ({"to_language": "de"}, "to_language"),
    ],
)
def test_what_whisper_cannot_do_is_refused(
    whisper_server, sentences, fields, parameter
):
    response = post(whisper_server, sentences, response_format="srt", **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, parameter)
