# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lets the requests that a server has accepted finish before it stops."""

import asyncio
import contextlib
import time

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.logger import init_logger
from vllm.v1.engine.exceptions import EngineShutdownError

logger = init_logger(__name__)

_HEALTH_PATHS = ("/health", "/health_generate", "/ping")


class DrainMiddleware:
    """Counts the open requests, and refuses new work once a drain has begun.

    The engine's own drain is not enough. It takes no further request and exits
    when idle, but one HTTP request can be many engine requests in a row. A
    WebSocket counts only if its route sets `state.holds_drain`.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._draining = False
        self._open: dict[int, Scope] = {}
        self._idle = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif self._draining:
            await self._app_while_draining(scope)(scope, receive, send)
        else:
            scope.setdefault("state", {})
            self._open[id(scope)] = scope
            try:
                await self.app(scope, receive, send)
            finally:
                del self._open[id(scope)]
                if self._draining and not self._num_open:
                    self._idle.set()

    @property
    def _num_open(self) -> int:
        return sum(
            scope["type"] == "http" or scope["state"].get("holds_drain", False)
            for scope in self._open.values()
        )

    def _app_while_draining(self, scope: Scope) -> ASGIApp:
        # The realtime route closes new sockets itself.
        if scope["type"] == "websocket":
            return self.app
        # Metrics and stored responses can still be read.
        if scope["method"] == "GET" and not scope["path"].endswith(_HEALTH_PATHS):
            return self.app
        body = create_error_response(EngineShutdownError())
        return JSONResponse(body.model_dump(), status_code=body.error.code)

    async def drain(self, timeout: float) -> float:
        """Wait for the open requests, and return what is left of `timeout`."""
        self._draining = True
        if not (timeout and self._num_open):
            return timeout

        logger.info(
            "[shutdown] API server: draining open requests count=%d timeout=%ss",
            self._num_open,
            timeout,
        )
        deadline = time.monotonic() + timeout
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout)
            return max(deadline - time.monotonic(), 0)
        return 0
