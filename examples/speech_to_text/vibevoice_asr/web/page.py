# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Serves the page."""

import socket
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

import filelock
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from . import uploads
from .access import TokenMiddleware, make_token
from .client import Client
from .errors import EXPECTED, PageError, StaleError, explain
from .folder import Folder
from .routes import make_router
from .runs import Runs
from .sound import Sounds

_STATIC = Path(__file__).resolve().with_name("static")
_PORTS = range(7860, 7960)
_MALFORMED = (RequestValidationError, IndexError, ClientDisconnect)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, _MALFORMED):
        return PlainTextResponse("The request makes no sense. Reload the page.", 400)
    status = 400 if isinstance(error, EXPECTED) else 500
    text = explain(error).encode(errors="replace")
    return PlainTextResponse(text, 409 if isinstance(error, StaleError) else status)


def _make_app(client: Client, folder: Folder, sounds: Sounds, note: str) -> FastAPI:
    runs = Runs(client, folder)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        runs.resume()
        yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.include_router(make_router(client, folder, runs, sounds, note))
    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    for kind in (*EXPECTED, *_MALFORMED, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for number in _PORTS if port is None else [port]:
        try:
            return socket.create_server((host, number), family=family)
        except OSError as error:
            cause = error.strerror
    raise PageError(f"The page cannot listen there: {cause}.")


@contextmanager
def serve_page(
    client: Client,
    folder: Folder,
    host: str = "127.0.0.1",
    port: int | None = None,
    note: str = "",
) -> Iterator[str]:
    """Yield the page's address, with its token. `note` is shown under the title."""
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder.own / "lock", timeout=0))
        except filelock.Timeout:
            raise PageError(f"Another page is working on {folder.path}.") from None
        stack.enter_context(closing(folder))
        uploads.delete_leftovers(folder)
        temporary = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="vllm-page-")
        )
        listener = stack.enter_context(_listen(host, port))
        token = make_token(folder.path)
        app = _make_app(client, folder, Sounds(Path(temporary)), note)
        server = uvicorn.Server(
            uvicorn.Config(
                TokenMiddleware(app, token, f"vllm-page-{folder.key}"),
                # Any more would log addresses, and with them the token.
                log_level="warning",
                access_log=False,
                timeout_graceful_shutdown=2,
            )
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            name = f"[{host}]" if ":" in host else host
            yield f"http://{name}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()
