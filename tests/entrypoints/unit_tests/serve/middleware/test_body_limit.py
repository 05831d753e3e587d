# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The limit on a body, in front of routes that only count what they get."""

import asyncio
import gc
import tracemalloc
import weakref
from types import SimpleNamespace

import httpx
import pytest
from fastapi import APIRouter, FastAPI, HTTPException, Request

from vllm.entrypoints.serve.middleware.body_limit import add_body_limit
from vllm.entrypoints.speech_to_text.base.upload import AudioUploadRoute
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.utils.mem_constants import MiB_bytes

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]

SETTING = "VLLM_HTTP_MAX_REQUEST_BODY_SIZE"


class Stating:
    @classmethod
    def get_audio_limits(cls, model_config):
        return AudioLimits(8000, 1000, "--some-flag", default_file_mb=2048)


async def count(request: Request):
    return len(await request.body())


@pytest.fixture(autouse=True)
def stating_model(monkeypatch):
    monkeypatch.setitem(MODELS_CONFIG_MAP, "Stating", Stating)


def make_app(architecture="Stating"):
    app, uploads = FastAPI(), APIRouter(route_class=AudioUploadRoute)
    app.state.openai_serving_transcription = None
    app.post("/chat")(count)
    uploads.post("/upload")(count)
    app.include_router(uploads)
    add_body_limit(app, SimpleNamespace(architecture=architecture))
    return app


async def post(app, size, has_length=True, path="/chat"):
    """The answer, and how many bytes the server took."""
    sent = 0

    async def chunks():
        nonlocal sent
        while length := min(MiB_bytes, size - sent):
            sent += length
            yield bytes(length)

    headers = {"content-length": str(size)} if has_length else {}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        url = f"http://server{path}"
        return await client.post(url, content=chunks(), headers=headers), sent


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize("limit", [1000, 9 * MiB_bytes])
async def test_the_limit_is_exact(monkeypatch, has_length, limit):
    monkeypatch.setenv(SETTING, str(limit))
    app = make_app()
    assert (await post(app, limit, has_length))[0].json() == limit
    answer, _ = await post(app, limit + 1, has_length)
    assert answer.status_code == 413 and SETTING in answer.text


@pytest.mark.parametrize(
    ("file_mb", "limit_mb"), [(None, 256), ("4096", 256), ("30", 40 + 32)]
)
async def test_a_stated_length_is_refused_unread(monkeypatch, file_mb, limit_mb):
    if file_mb:
        monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", file_mb)
    answer, sent = await post(make_app(), 500_000_000)
    assert (answer.status_code, sent) == (413, 0)
    assert f"the limit is {limit_mb} MiB" in answer.text


async def test_a_body_with_no_length_is_refused_in_little_memory(monkeypatch):
    monkeypatch.setenv(SETTING, str(64 * MiB_bytes))
    app = make_app()
    tracemalloc.start()
    try:
        answer, sent = await post(app, 500_000_000, has_length=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (answer.status_code, sent) == (413, 65 * MiB_bytes)
    assert peak < 24 * MiB_bytes


async def test_uploads_and_other_models_have_no_limit(monkeypatch):
    monkeypatch.setenv(SETTING, "1000")
    assert (await post(make_app(), 2000, path="/upload"))[0].json() == 2000
    assert (await post(make_app("WhisperForConditionalGeneration"), 2000))[
        0
    ].json() == 2000
    monkeypatch.setenv(SETTING, "0")
    assert (await post(make_app(), 2000))[0].json() == 2000


async def test_a_large_body_is_freed_after_an_error():
    app, requests = make_app(), weakref.WeakValueDictionary()

    @app.post("/refuse")
    async def refuse(request: Request):
        requests["refused"] = request
        await request.body()
        cycle = HTTPException(400)
        raise cycle

    gc.disable()
    try:
        answer, _ = await post(app, 9 * MiB_bytes, path="/refuse")
        await asyncio.sleep(0)
        assert answer.status_code == 400 and not requests
    finally:
        gc.enable()
