# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The back end of `--url`: a running server."""

import argparse
import asyncio
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import openai

from ..segments.saved import SavedTranscript
from .backends import ANSWER, Backend, Order
from .jobs import Jobs, NoRoomError, has_jobs
from .remote import Remote

_INFLIGHT = 64
# These fields of a stream's events are no part of the transcript.
_OF_THE_STREAM = ("type", "duration", "usage", "subtitles")


async def _open_stream(
    remote: Remote, model: str, order: Order, fields: dict[str, Any]
) -> openai.AsyncStream[Any]:
    with remote.open_upload(order.path) as file:
        return await remote.client.audio.transcriptions.create(
            model=model,
            # Only the extension matters, and a name may not be valid Unicode.
            file=(f"audio{order.path.suffix}", file),
            stream=True,
            extra_body=fields,
        )


async def _read_stream(
    remote: Remote,
    stream: openai.AsyncStream[Any],
    order: Order,
    fields: dict[str, Any],
) -> SavedTranscript:
    segments, duration = [], 0.0
    async with stream:
        async for event in stream:
            remote.note_life()
            data: dict[str, Any] = event.to_dict(warnings=False)
            kind, duration = data["type"], data.get("duration", duration)
            data = {name: data[name] for name in data if name not in _OF_THE_STREAM}
            if kind == "transcript.text.segment":
                segments.append(data)
                order.on_progress(data["end"], duration)
            elif kind == "transcript.text.done":
                end = min(fields.get("end", duration), duration)
                seconds = math.ceil(round(end - fields.get("start", 0), 6))
                data |= {"duration": duration, "usage": {"seconds": seconds}}
                data["known_speaker_names"] = fields.get("known_speaker_names")
                data["segments"] = segments
                return await asyncio.to_thread(SavedTranscript.from_dict, data)
    raise ConnectionError("The server's answer broke off.")


@asynccontextmanager
async def _in_the_servers_words() -> AsyncIterator[None]:
    try:
        yield
    except openai.APIError as error:
        body = error.body if isinstance(error.body, dict) else {}
        raise RuntimeError(body.get("message", error)) from error


@asynccontextmanager
async def connect(
    args: argparse.Namespace, fields: dict[str, Any]
) -> AsyncIterator[Backend]:
    remote = Remote(args.url, args.api_key or os.getenv("OPENAI_API_KEY") or "none")
    async with remote.client, _in_the_servers_words():
        models = await remote.list_models()
        model = args.model or models[0]
        jobs = Jobs(remote, model) if await has_jobs(remote) else None

        @asynccontextmanager
        async def transcribe(order: Order) -> AsyncIterator[SavedTranscript]:
            async with _in_the_servers_words():
                body = ANSWER | fields | {"prediction": order.prediction}
                if jobs:
                    # A file for which the store has no room can still be streamed.
                    with suppress(NoRoomError):
                        async with jobs.transcribe(order, body) as transcript:
                            yield transcript
                        return
                stream = await remote.ask(
                    partial(_open_stream, remote, model, order, body)
                )
                remote.open_streams += 1
                try:
                    reading = _read_stream(remote, stream, order, body)
                    transcript = await remote.wait_for(reading)
                finally:
                    remote.open_streams -= 1
                yield transcript

        yield Backend(transcribe, remote.list_models, _INFLIGHT, model)
