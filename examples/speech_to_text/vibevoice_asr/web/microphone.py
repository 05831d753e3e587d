# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The socket to which the browser sends its microphone.

The browser sends a `Greeting`, then packets of PCM16, and then "stop". It is told the
recording's `id`, and again and again how many bytes are `saved`. If the connection is
lost, it greets again with that id and sends the rest. If that recording has ended
meanwhile, the rest becomes a recording of its own.
"""

import asyncio
from contextlib import suppress
from datetime import datetime

from fastapi import WebSocket, WebSocketDisconnect, status
from pydantic import Field

from .client import Client
from .errors import EXPECTED, explain
from .folder import Folder
from .runs import RunOrder, Runs
from .tape import Tape

# How long a recording waits for a browser that has lost its connection.
_PATIENCE_S = 120


class Greeting(RunOrder):
    rate: int = Field(ge=8000, le=384000)
    time: datetime
    """When the first sample was recorded, by the user's clock."""


class Microphones:
    def __init__(self, client: Client, folder: Folder, runs: Runs) -> None:
        self._client, self._folder, self._runs = client, folder, runs
        # The old socket of a browser that has come back may still seem open.
        self._sockets: dict[Tape, WebSocket] = {}

    async def _open_tape(self, greeting: Greeting) -> Tape:
        run = self._runs.running.get(greeting.id)
        if run and run.tape and run.is_recording:
            return run.tape
        limit = await self._client.max_file_bytes()
        name = f"{greeting.time:%Y-%m-%d %H.%M.%S}.wav"
        tape = Tape(next(self._folder.free_paths(name)), greeting.rate, limit)
        order = greeting.model_dump() | {"id": self._folder.id_of(tape.path)}
        self._runs.start(RunOrder.model_validate(order), tape)
        return tape

    def _end(self, tape: Tape, socket: WebSocket) -> None:
        if self._sockets.get(tape) is socket:
            del self._sockets[tape]
            tape.end()

    async def _record(self, tape: Tape, socket: WebSocket) -> None:
        """Returns once the recording is over."""
        id, saved = self._folder.id_of(tape.path), tape.size
        await socket.send_json({"id": id, "saved": saved})
        while True:
            message = await socket.receive()
            if message.get("code") == status.WS_1001_GOING_AWAY:
                return
            is_lost = message["type"] == "websocket.disconnect"
            if is_lost or self._sockets.get(tape) is not socket:
                raise WebSocketDisconnect
            packet = message.get("bytes")
            if not (is_over := packet is None or not tape.has_room_for(packet)):
                tape.append(packet or b"")
            if is_over or tape.size - saved >= tape.rate:
                await tape.sync()
                saved = tape.size
                # If the tab has been closed, its last packets are still to be read.
                with suppress(WebSocketDisconnect, RuntimeError):
                    await socket.send_json({"saved": saved, "done": packet is None})
            if is_over:
                return

    async def listen(self, socket: WebSocket) -> None:
        await socket.accept()
        tape = None
        with suppress(WebSocketDisconnect):
            try:
                greeting = Greeting.model_validate(await socket.receive_json())
                tape = await self._open_tape(greeting)
                self._sockets[tape] = socket
                await self._record(tape, socket)
                self._end(tape, socket)
            except EXPECTED as error:
                await socket.send_json({"error": explain(error)})
        if tape:
            asyncio.get_running_loop().call_later(_PATIENCE_S, self._end, tape, socket)
