# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Limits the body of a request to a model that takes long recordings.

A JSON body is parsed in memory, at several times its size, while all other requests
wait. So it has a lower limit than a file that is uploaded or downloaded.
"""

import asyncio
import gc
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

from fastapi import FastAPI, HTTPException, Request, UploadFile
from starlette._utils import get_route_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm import envs
from vllm.config import ModelConfig
from vllm.entrypoints.speech_to_text.base.upload import AudioUploadRoute, receiving
from vllm.multimodal.media.audio_limits import connector_kwargs
from vllm.utils.mem_constants import MiB_bytes

_SETTING = "VLLM_HTTP_MAX_REQUEST_BODY_SIZE"
# In base64, this holds an hour of 24 kHz, 16-bit mono WAV.
_DEFAULT_BYTES = 256 * MiB_bytes
# A larger body waits on the disk until all of it has come.
_SMALL_BYTES = 8 * MiB_bytes


class BodyLimitMiddleware:
    """Uploads are left to their routes, which have the limits on a file."""

    def __init__(self, app: ASGIApp, max_bytes: int, upload_paths: set[str]) -> None:
        self.app = app
        self._max_bytes = max_bytes
        self._upload_paths = upload_paths

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                "The request's body is too large: the limit is "
                f"{self._max_bytes / MiB_bytes:.4g} MiB. Compress the audio, give its "
                f"URL, upload it as a transcription request, or raise {_SETTING}.",
            )

    async def _read(self, request: Request) -> bytes:
        self._check(int(request.headers.get("content-length", 0)))
        with receiving(), SpooledTemporaryFile(_SMALL_BYTES) as file:
            spool = UploadFile(file, size=0)  # type: ignore[arg-type]
            async for chunk in request.stream():
                self._check(file.tell() + len(chunk))
                await spool.write(chunk)
            await spool.seek(0)
            return await spool.read()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or get_route_path(scope) in self._upload_paths:
            return await self.app(scope, receive, send)
        size: int | None = None

        async def receive_within_limit() -> Message:
            nonlocal size
            if size is not None:
                return await receive()
            size = 0
            body = await self._read(Request(scope, receive))
            size = len(body)
            return {"type": "http.request", "body": body}

        try:
            await self.app(scope, receive_within_limit, send)
        finally:
            if size and size > _SMALL_BYTES:
                # An error's traceback holds the body in a cycle. The collector counts
                # objects and not bytes, so an idle server would keep it for good.
                asyncio.get_running_loop().call_soon(gc.collect)


def add_body_limit(app: FastAPI, model_config: ModelConfig | None) -> None:
    """Only a transcription model that states its own limits on audio gets one."""
    uploads = {r.path for r in app.routes if isinstance(r, AudioUploadRoute)}
    if not (uploads and model_config):
        return
    if not (limits := connector_kwargs(model_config).get("audio_limits")):
        return
    max_bytes = envs.VLLM_HTTP_MAX_REQUEST_BODY_SIZE
    if not envs.is_set(_SETTING):
        # The largest file in base64, and vLLM's default for all else.
        max_bytes += limits.max_file_bytes * 4 // 3
        max_bytes = min(max_bytes, _DEFAULT_BYTES)
    if max_bytes:
        app.add_middleware(BodyLimitMiddleware, max_bytes, uploads)
