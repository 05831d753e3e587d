# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcription of `file_url`, under vLLM's rules for media URLs."""

import asyncio
import socket
from types import SimpleNamespace

import httpx
import pybase64
import pytest

from vllm.connections import global_http_connection
from vllm.entrypoints.speech_to_text.base.file_url import UrlFetcher
from vllm.exceptions import VLLMClientError
from vllm.utils.mem_constants import MiB_bytes

from .audio import RATE, encode, sound
from .web import serve_files

pytestmark = pytest.mark.skip_global_cleanup

CLIP = encode(sound(RATE))
SECRET = "hunter2"


@pytest.fixture(scope="module")
def web():
    files = {
        "/talk.wav": CLIP,
        "/call.ulaw": bytes(range(256)) * 25,
        "/page.wav": b"<html>Sign in</html>",
        "/moved": (302, {"Location": "/talk.wav"}, b""),
        "/circle": (302, {"Location": f"/circle?signature={SECRET}"}, b""),
        "/elsewhere": (302, {"Location": f"ftp://127.0.0.1/{SECRET}"}, b""),
        "/busy": (429, {}, b""),
        "/broken": (503, {}, b""),
        "/huge": (200, {"Content-Length": 3000 * MiB_bytes}, b""),
        "/unsized": (200, {}, bytes(MiB_bytes + 1)),
    }
    with serve_files(files) as web:
        yield web.url.replace("//", f"//ada:{SECRET}@")


def post(server, files=None, **fields):
    data = {"response_format": "diarized_json", "max_completion_tokens": 8} | fields
    url = f"{server.url}/v1/audio/transcriptions"
    return httpx.post(url, data=data, files=files, timeout=120)


def test_a_url_gives_what_an_upload_does(server, web, media_folder):
    (path := media_folder / "by url.wav").write_bytes(CLIP)
    uploaded = post(server, {"file": CLIP}).json()
    assert uploaded["duration"] == 1
    data = f"data:audio/wav;base64,{pybase64.b64encode(CLIP).decode()}"
    for url in (f"{web}/talk.wav", f"{web}/moved", path.as_uri(), data):
        assert post(server, file_url=url).json() == uploaded
    assert "transcript.text.done" in post(server, file_url=data, stream=True).text
    # A file with no header is known by the name in its URL.
    assert post(server, file_url=f"{web}/call.ulaw?a=b.c").json()["duration"] == 0.8


def test_a_request_needs_one_recording(server, web):
    both = post(server, {"file": CLIP}, file_url=f"{web}/talk.wav")
    for answer in (both, post(server), post(server, file_url="")):
        assert answer.status_code == 400
        assert "either as file or as file_url" in answer.text


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("{web}/gone", 422, "HTTP 404"),
        ("{web}/busy", 422, "HTTP 429"),
        ("{web}/broken", 422, "HTTP 503"),
        ("{web}/circle", 422, "Too many redirects"),
        ("{web}/elsewhere", 422, "Redirect"),
        ("{web}/huge", 422, "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB=2048"),
        ("{web}/page.wav", 400, "not an audio or video file"),
        ("{other_name}/talk.wav", 400, "allowed domains"),
        ("{web}99/talk.wav", 400, "not a valid URL"),
        ("{outside}", 400, "--allowed-local-media-path"),
        ("talk.wav", 400, "HTTP, data or file URL"),
        ("data:audio/wav,abc", 400, "base64"),
    ],
)
def test_a_failed_fetch_names_its_cause_and_no_secret(
    server, web, tmp_path, url, status, cause
):
    (outside := tmp_path / "talk.wav").write_bytes(CLIP)
    other_name = web.replace("127.0.0.1", "localhost")
    url = url.format(web=web, other_name=other_name, outside=outside.as_uri())
    answer = post(server, file_url=f"{url}?signature={SECRET}")
    assert answer.status_code == status, answer.text
    assert cause in answer.json()["error"]["message"]
    assert SECRET not in answer.text + server.log


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Why a model with no limits of its own does not get a URL's file."""
    # Its client would outlive this test's event loop.
    monkeypatch.setattr(global_http_connection, "_async_client", None)
    config = SimpleNamespace(
        allowed_local_media_path=str(tmp_path), allowed_media_domains=None
    )

    async def fetch(url):
        async with await global_http_connection.get_async_client():
            with pytest.raises(VLLMClientError) as caught:
                await UrlFetcher(config, None).fetch(url)
        return str(caught.value)

    return lambda url: asyncio.run(fetch(url))


@pytest.mark.parametrize("url", ["{web}/huge", "{web}/unsized", "{file}", "{data}"])
def test_every_kind_of_url_has_vllms_limit(web, refusal, tmp_path, monkeypatch, url):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    (file := tmp_path / "long.wav").write_bytes(bytes(MiB_bytes + 1))
    data = f"data:audio/wav;base64,{pybase64.b64encode(file.read_bytes()).decode()}"
    url = url.format(web=web, file=file.as_uri(), data=data)
    assert "limit is 1 MiB" in refusal(url)


def test_a_redirect_that_is_not_followed_is_named(web, refusal, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_URL_ALLOW_REDIRECTS", "0")
    assert "HTTP 302, a redirect" in refusal(f"{web}/moved")


def test_a_host_that_never_answers_is_given_up(refusal, monkeypatch):
    monkeypatch.setenv("VLLM_AUDIO_FETCH_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/talk.wav"
        assert "VLLM_AUDIO_FETCH_TIMEOUT" in refusal(url)
