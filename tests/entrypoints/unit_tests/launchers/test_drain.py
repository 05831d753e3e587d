# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A draining server finishes the requests that it has, and takes no more."""

import asyncio

import httpx
import pytest
from starlette.responses import Response

from vllm.entrypoints.launchers.utils.drain import DrainMiddleware

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]


class Server:
    def __init__(self):
        self.started, self.finish = asyncio.Event(), asyncio.Event()
        self.middleware = DrainMiddleware(self.app)
        transport = httpx.ASGITransport(self.middleware)
        self.client = httpx.AsyncClient(transport=transport, base_url="http://test")

    async def app(self, scope, receive, send):
        if scope["path"] == "/slow":
            self.started.set()
            await self.finish.wait()
        await Response()(scope, receive, send)

    async def start_request(self):
        request = asyncio.create_task(self.client.post("/slow"))
        await self.started.wait()
        return request


async def test_open_request_finishes_while_new_work_is_refused():
    server = Server()
    await server.client.post("/quick")
    request = await server.start_request()
    drain = asyncio.create_task(server.middleware.drain(600))
    await asyncio.sleep(0)

    refusal = await server.client.post("/quick")
    assert refusal.status_code == 503
    assert "shutting down" in refusal.json()["error"]["message"]
    assert (await server.client.get("/health")).status_code == 503
    assert (await server.client.get("/metrics")).status_code == 200
    assert not drain.done()

    server.finish.set()
    assert (await request).status_code == 200
    assert 0 < await drain < 600


@pytest.mark.parametrize("timeout", [0, 0.01])
async def test_no_time_is_left_after_a_request_that_outlasts_the_drain(timeout):
    server = Server()
    request = await server.start_request()

    assert await server.middleware.drain(timeout) == 0
    server.finish.set()
    await request


async def test_idle_server_leaves_all_the_time_to_the_engine():
    assert await Server().middleware.drain(600) == 600


@pytest.mark.parametrize("holds_drain", [False, True])
async def test_a_socket_delays_the_drain_only_if_it_asks_to(holds_drain):
    close = asyncio.Event()

    async def app(scope, receive, send):
        scope["state"]["holds_drain"] = holds_drain
        await close.wait()

    middleware = DrainMiddleware(app)
    socket = asyncio.create_task(middleware({"type": "websocket"}, None, None))
    await asyncio.sleep(0)

    assert await middleware.drain(0.01) == (0 if holds_drain else 0.01)
    close.set()
    await socket
