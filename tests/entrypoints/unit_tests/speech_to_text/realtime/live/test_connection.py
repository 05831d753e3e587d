# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Flow control through uvicorn and TCP, with a handler that the test can hold up."""

import asyncio
import contextlib
import json
import math
import socket
from types import SimpleNamespace

import pytest
import uvicorn
import websockets
from fastapi import FastAPI, WebSocket

from vllm.entrypoints.speech_to_text.realtime.live import connection
from vllm.entrypoints.speech_to_text.realtime.live.events import make_event
from vllm.entrypoints.speech_to_text.realtime.live.transport import UVICORN_SETTINGS

pytestmark = pytest.mark.asyncio

PACKET = "a" * 2**16
# Far more than the backlog and both kernels' buffers take.
NUM_PACKETS = 1000


class Handler:
    uses_vllm_events = False
    last_audio_time = math.inf
    _has_place = True
    _num_places = 1

    def __init__(self):
        self.count = 0
        self.echoes = False
        self.may_run = asyncio.Event()
        self.closed = asyncio.Event()

    async def start(self, query):
        return make_event("session.created")

    async def handle(self, message):
        await self.may_run.wait()
        self.count += 1
        if self.echoes or message != PACKET:
            yield make_event("echo", message=message)

    async def aclose(self):
        self.closed.set()


@pytest.fixture
def handler(monkeypatch):
    handler = Handler()
    monkeypatch.setattr(connection, "EventHandler", lambda serving: handler)
    monkeypatch.setattr(connection, "MAX_BACKLOG_BYTES", 2**20)
    return handler


@contextlib.asynccontextmanager
async def flooding_client():
    app = FastAPI()

    @app.websocket("/")
    async def endpoint(websocket: WebSocket):
        serving = SimpleNamespace(engine_client=SimpleNamespace(errored=False))
        await connection.LiveConnection(websocket, serving).handle_connection()

    async def flood():
        with contextlib.suppress(websockets.ConnectionClosed):
            for message in [PACKET] * NUM_PACKETS + ["last"]:
                await client.send(message)
                await asyncio.sleep(0)

    config = uvicorn.Config(app, log_config=None, lifespan="off", **UVICORN_SETTINGS)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
        client = await websockets.connect(url, compression=None, proxy=None)
        sending = asyncio.create_task(flood())
        try:
            async with asyncio.timeout(60):
                yield client, sending
        finally:
            client.transport.abort()
            server.should_exit = True
            await asyncio.gather(sending, running)


async def wait_for(client, type):
    while json.loads(await client.recv())["type"] != type:
        pass


async def test_a_fast_client_is_slowed_and_loses_nothing(handler):
    async with flooding_client() as (client, sending):
        for _ in range(2):
            await wait_for(client, "rate_limits.updated")
        assert not sending.done()
        handler.may_run.set()
        await wait_for(client, "echo")
        assert handler.count == NUM_PACKETS + 1


async def test_a_disconnect_is_noticed_while_nothing_is_read(handler):
    async with flooding_client() as (client, _):
        await wait_for(client, "rate_limits.updated")
        client.transport.abort()
        # uvicorn's own pings would take 20 s or more to find it.
        await asyncio.wait_for(handler.closed.wait(), 15)


async def test_a_client_that_never_reads_is_dropped(handler, monkeypatch):
    monkeypatch.setenv("VLLM_REALTIME_IDLE_TIMEOUT_S", "0.5")
    handler.echoes = True
    handler.may_run.set()
    async with flooding_client() as (_, sending):
        await handler.closed.wait()
        assert 0 < handler.count < NUM_PACKETS
        # Its sending would block for ever on a socket that stayed open.
        await asyncio.wait_for(asyncio.shield(sending), 15)


async def test_a_socket_with_no_place_gets_no_backlog(handler, monkeypatch):
    handler._has_place = False
    async with flooding_client() as (_, sending):
        await asyncio.wait([sending], timeout=1)
        (live,) = connection._open_connections
        assert len(live._inbox) == 1
        handler.may_run.set()


async def test_sockets_past_the_spare_ones_are_refused(handler, monkeypatch):
    monkeypatch.setattr(connection, "_SPARE_SOCKETS", 0)
    handler.may_run.set()
    async with flooding_client() as (first, _):
        url = f"ws://127.0.0.1:{first.remote_address[1]}"
        async with websockets.connect(url, proxy=None) as second:
            assert json.loads(await second.recv())["error"]["code"] == "session_limit"
            await second.wait_closed()
            assert second.close_code == 1013
