# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Receives an upload under the limits that its model states."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Message

from vllm.logger import init_logger
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.utils.mem_constants import MiB_bytes

logger = init_logger(__name__)

# What a form may hold beyond the largest file.
_FORM_BYTES = MiB_bytes
# Ten seconds of a known speaker, as 48 kHz float32 stereo in base64, are 5 MB.
_FIELD_BYTES = 8 * MiB_bytes


@contextmanager
def receiving() -> Iterator[None]:
    """Tells a client why its body did not get into a temporary file."""
    try:
        yield
    except ClientDisconnect as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload broke off.") from error
    except OSError as error:
        # FastAPI would call this a body that cannot be parsed.
        logger.error("Cannot write an upload to the temporary folder: %s", error)
        raise HTTPException(
            HTTPStatus.INSUFFICIENT_STORAGE,
            f"The server cannot store the upload: {error.strerror}.",
        ) from error


async def _read_form(request: Request, limits: AudioLimits) -> Request:
    """The request, with its form read. A large one is refused as early as can be."""

    def check(size: int) -> None:
        if size > limits.max_file_bytes + _FORM_BYTES:
            limits.check_file_size(size)

    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    limited = Request(request.scope, receive)
    with receiving():
        await limited.form(max_part_size=_FIELD_BYTES)
    return limited


class AudioUploadRoute(APIRoute):
    """FastAPI reads a whole form before the route sees it. This steps in first."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_within_limits(request: Request) -> Response:
            handler = request.app.state.openai_serving_transcription
            if handler is not None and handler.audio_limits is not None:
                request = await _read_form(request, handler.audio_limits)
            return await handle(request)

        return handle_within_limits
