# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The socket to which the browser sends its microphone.

The browser sends its settings, then packets of PCM16, and then "stop". With a second
"stop", it gives up on the captions that are still to come. It gets updates in return.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import soundfile
from fastapi import WebSocket, WebSocketDisconnect

from .client import Client, NotLiveError, ServerError
from .draft import Draft
from .editing import Json, to_browser
from .sound import time_words

_UPDATE_INTERVAL_S = 0.5


class _Session:
    """Keeps the recording whatever happens to the captions."""

    def __init__(self, socket: WebSocket, path: Path, settings: Json) -> None:
        self._socket = socket
        self._path = path
        self._rate = int(settings["rate"])
        self._hotwords = settings["hotwords"]
        self._draft = Draft()
        self._packets: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._is_live = True
        self._error: str | None = None

    async def _receive(self) -> bytes | None:
        """The next packet, or None for "stop"."""
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message.get("bytes")

    async def _record(self, captioning: asyncio.Task[None]) -> None:
        with soundfile.SoundFile(self._path, "w", self._rate, channels=1) as file:
            while packet := await self._receive():
                file.buffer_write(packet, "int16")
                self._draft.duration = file.frames / self._rate
                if not captioning.done():
                    self._packets.put_nowait(packet)
        self._packets.put_nowait(None)

    async def _caption(self, client: Client) -> None:
        async def packets() -> AsyncIterator[bytes]:
            while packet := await self._packets.get():
                yield packet

        try:
            await client.caption(self._draft, packets(), self._rate, self._hotwords)
        except NotLiveError:
            self._is_live = False
        except ServerError as error:
            self._error = f"{error} The recording is kept, to be transcribed later."

    def _status(self) -> Json:
        return {"live": self._is_live, "error": self._error}

    async def _report(self) -> None:
        while True:
            update = self._status() | {"transcript": self._draft.so_far()}
            await self._socket.send_json(update)
            await asyncio.sleep(_UPDATE_INTERVAL_S)

    async def run(self, client: Client) -> None:
        captioning = asyncio.create_task(self._caption(client))
        reporting = asyncio.create_task(self._report())
        tasks: list[asyncio.Task] = [captioning, reporting]
        try:
            await self._record(captioning)
            tasks.append(giving_up := asyncio.create_task(self._receive()))
            await asyncio.wait([captioning, giving_up], return_when="FIRST_COMPLETED")
            if giving_up.done():
                giving_up.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        update = self._status() | {"done": True}
        if self._draft.duration:
            update |= await asyncio.to_thread(self._finish)
        await self._socket.send_json(update)

    def _finish(self) -> Json:
        transcript = time_words(self._draft.finish(), self._path)
        return {
            "transcript": to_browser(transcript),
            "whole": self._draft.ending is not None,
            "recording": self._path.parent.name,
        }


def recording_path(folder: Path, id: str) -> Path:
    """Where a recording is. An id from the browser cannot name another path."""
    return folder / uuid.UUID(id).hex / "recording.flac"


async def listen(socket: WebSocket, client: Client, folder: Path) -> None:
    # A browser lets any site open a socket, and this one acts with the user's key.
    if urlsplit(socket.headers.get("origin", "")).netloc != socket.headers["host"]:
        return await socket.close()
    await socket.accept()
    with suppress(WebSocketDisconnect):
        settings = await socket.receive_json()
        path = recording_path(folder, uuid.uuid4().hex)
        path.parent.mkdir()
        await _Session(socket, path, settings).run(client)
        await socket.close()
