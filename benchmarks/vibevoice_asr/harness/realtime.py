# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A client of OpenAI's transcription protocol that notes when each event came."""

import asyncio
import io
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
import pybase64
import soundfile
import soxr
from websockets.asyncio.client import ClientConnection, connect

TEXT = "conversation.item.input_audio_transcription."
FORMATS = {
    "audio/pcm": (24_000, "PCM_16"),
    "audio/pcmu": (8_000, "ULAW"),
    "audio/pcma": (8_000, "ALAW"),
}


def packets(
    audio: np.ndarray, rate: int, format: str = "audio/pcm", seconds: float = 0.1
) -> list[bytes]:
    wire_rate, subtype = FORMATS[format]
    samples = soxr.resample(audio, rate, wire_rate).clip(-1, 1)
    file = io.BytesIO()
    soundfile.write(file, samples, wire_rate, subtype, "LITTLE", "RAW")
    data = file.getvalue()
    size = round(seconds * wire_rate) * len(data) // len(samples)
    return [data[start : start + size] for start in range(0, len(data), size)]


class Call:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.events: list[dict[str, Any]] = []
        """Each has the `time.perf_counter()` of its arrival as `received`."""
        self._caught_up = asyncio.Event()
        self._reader = asyncio.create_task(self._read())

    async def _read(self) -> None:
        try:
            async for message in self.socket:
                event = json.loads(message) | {"received": time.perf_counter()}
                self.events.append(event)
                if event["type"] == "error":
                    raise RuntimeError(event["error"]["message"])
                if event["type"] == "input_audio_buffer.cleared":
                    self._caught_up.set()
        finally:
            self._caught_up.set()

    def received(self, kind: str) -> list[dict[str, Any]]:
        """The events of one kind, such as "delta" or "segment"."""
        return [event for event in self.events if event["type"] == TEXT + kind]

    async def send(self, type: str, **fields: object) -> None:
        if self._reader.done():
            await self._reader
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def append(self, packet: bytes) -> None:
        audio = pybase64.b64encode_as_string(packet)
        await self.send("input_audio_buffer.append", audio=audio)

    async def commit(self) -> None:
        """Returns when all audio so far is transcribed."""
        await self.send("input_audio_buffer.commit")
        await self.clear()

    async def clear(self) -> None:
        """Returns when all whole windows are transcribed, as answers come in order."""
        self._caught_up.clear()
        await self.send("input_audio_buffer.clear")
        await self._caught_up.wait()
        if self._reader.done():
            await self._reader
            raise RuntimeError("The server closed the session.")


@asynccontextmanager
async def open_call(
    url: str, format: str = "audio/pcm", **settings: object
) -> AsyncIterator[Call]:
    """`url` is the server's, with http or https. `settings` are for its input."""
    address = f"ws{url.removeprefix('http')}/v1/realtime"
    # A server that slows this client down answers pings late.
    async with connect(
        address, proxy=None, compression=None, ping_interval=None
    ) as socket:
        call = Call(socket)
        settings["format"] = {"type": format}
        session = {"type": "transcription", "audio": {"input": settings}}
        await call.send("session.update", session=session)
        yield call
