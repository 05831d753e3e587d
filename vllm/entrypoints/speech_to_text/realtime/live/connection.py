# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One WebSocket: flow control, timeouts, and the ways that a session ends."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Iterable

from fastapi import WebSocket, WebSocketDisconnect, status

from vllm import envs
from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.logger import init_logger
from vllm.v1.engine.exceptions import EngineDeadError, EngineShutdownError

from ...segments.live import SessionLimitError
from ..serving import OpenAIServingRealtime
from .events import SLOWED, Event, error_event, make_event, to_vllm_event
from .handler import EventHandler
from .inbox import Inbox
from .protocol import EventError

logger = init_logger(__name__)

# Four minutes of PCM. Up to here, a client's pings and its close are seen at once.
MAX_BACKLOG_BYTES = 16 * 1024**2
# How often an idle session looks at the engine and the clock.
_CHECK_INTERVAL_S = 0.25
_SLOWED_NOTICE_INTERVAL_S = 1.0
# A socket takes its place with its first event. So many more may be open.
_SPARE_SOCKETS = 32

_open_connections: set["LiveConnection"] = set()


class LiveConnection:
    """One task reads ahead, up to a bound, while another handles the events."""

    def __init__(self, websocket: WebSocket, serving: OpenAIServingRealtime) -> None:
        self._websocket = websocket
        self._engine_client = serving.engine_client
        self._handler = EventHandler(serving)
        self._inbox = Inbox(MAX_BACKLOG_BYTES)
        self._timeout = envs.VLLM_REALTIME_IDLE_TIMEOUT_S or None

    async def handle_connection(self) -> None:
        # A session makes many engine requests, so a shutdown must wait for it.
        self._websocket.state.holds_drain = True
        await self._websocket.accept()
        _open_connections.add(self)
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._serve())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            _open_connections.remove(self)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._handler.aclose()
        with contextlib.suppress(WebSocketDisconnect):
            for task in done:
                task.result()

    async def _read(self) -> None:
        """Uvicorn stops reading the socket while a message waits, so TCP slows down."""
        next_notice = 0.0
        while True:
            if self._inbox and not self._handler._has_place:
                # Only a session with a place may have a backlog.
                await self._inbox.wait_for_change(_CHECK_INTERVAL_S)
            elif not self._inbox.is_full:
                message = await self._websocket.receive()
                if message["type"] == "websocket.disconnect":
                    return
                text = message.get("text")
                self._inbox.put(message["bytes"] if text is None else text)
            elif (wait := next_notice - time.monotonic()) > 0:
                await self._inbox.wait_for_change(wait)
            else:
                # A disconnect waits behind the unread audio. Only a write finds it.
                limit = {"limit": MAX_BACKLOG_BYTES, "remaining": 0}
                await self._send(make_event(SLOWED, rate_limits=[limit]))
                next_notice = time.monotonic() + _SLOWED_NOTICE_INTERVAL_S

    async def _serve(self) -> None:
        try:
            if len(_open_connections) > self._handler._num_places + _SPARE_SOCKETS:
                raise SessionLimitError(
                    "This server has too many open sockets. Try again later."
                )
            await self._send(await self._handler.start(self._websocket.query_params))
            await self._handle_until_idle()
            await self._send_all(self._handler.finish())
        except WebSocketDisconnect:
            raise
        except EventError as error:
            event = error_event(error.code, str(error), param=error.param)
            await self._close([event], status.WS_1008_POLICY_VIOLATION)
        except SessionLimitError as error:
            event = error_event("session_limit", str(error), type="server_error")
            await self._close([event], status.WS_1013_TRY_AGAIN_LATER)
        except Exception as error:
            await self._fail(error)
        else:
            message = f"The session was closed after {self._timeout:g} s with no audio."
            event = error_event("session_idle", message)
            await self._close([event], status.WS_1000_NORMAL_CLOSURE)

    async def _handle_until_idle(self) -> None:
        while not self._engine_client.errored:
            message = await self._inbox.get(_CHECK_INTERVAL_S)
            if message is not None:
                await self._send_all(self._handler.handle(message))
            idle_s = time.monotonic() - self._handler.last_audio_time
            if self._timeout and idle_s > self._timeout and not self._inbox:
                return
        raise self._engine_client.dead_error

    async def _fail(self, error: Exception) -> None:
        code, close_code = "processing_error", status.WS_1011_INTERNAL_ERROR
        if isinstance(error, EngineShutdownError):
            code, close_code = "server_shutdown", status.WS_1012_SERVICE_RESTART
        elif not isinstance(error, EngineDeadError):
            logger.exception("A live session failed.")
        message = create_error_response(error).error.message
        events = [
            *self._handler.abandon(has_backlog=bool(self._inbox)),
            error_event(code, message, type="server_error"),
        ]
        await self._close(events, close_code)

    async def _close(self, last_events: Iterable[Event], code: int) -> None:
        for event in last_events:
            await self._send(event)
        async with self._writing():
            await self._websocket.close(code)

    async def _send_all(self, events: AsyncIterator[Event]) -> None:
        async for event in events:
            await self._send(event)

    async def _send(self, event: Event) -> None:
        answer = to_vllm_event(event) if self._handler.uses_vllm_events else event
        if answer is not None:
            text = json.dumps(answer, ensure_ascii=False)
            async with self._writing():
                await self._websocket.send_text(text)

    @contextlib.asynccontextmanager
    async def _writing(self) -> AsyncIterator[None]:
        """A client that takes no more events counts as gone."""
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            logger.warning("Dropping a live session whose client does not read.")
            raise WebSocketDisconnect(status.WS_1008_POLICY_VIOLATION) from None
        except RuntimeError as error:  # A write to a socket that is closing.
            raise WebSocketDisconnect(status.WS_1006_ABNORMAL_CLOSURE) from error
