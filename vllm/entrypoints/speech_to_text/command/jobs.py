# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a file as a job, which outlives both the command and its server."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import openai

from ..jobs.protocol import NO_SUCH_JOB
from ..segments.saved import SavedTranscript
from .progress import say

_ROUTE = "/audio/transcriptions"
_LONGEST_POLL_S = 2.0
# A server may take this long to come back and load its model.
_RESTART_S = 900


class NoRoomError(Exception):
    """The server's store is full."""


async def has_jobs(client: openai.AsyncOpenAI) -> bool:
    """Only a server with a store explains that it lacks a job."""
    try:
        await client.get(f"{_ROUTE}/job_none", cast_to=object)
    except openai.APIStatusError as error:
        return NO_SUCH_JOB in error.message
    return False


class Jobs:
    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._client = client
        self._down_since: float | None = None

    async def _get(self, path: str) -> Any:
        """Waits for a server that is restarting."""
        while True:
            try:
                answer = await self._client.get(path, cast_to=object)
            except (openai.APIConnectionError, openai.InternalServerError):
                if self._down_since is None:
                    self._down_since = time.monotonic()
                    say("The server does not answer. It keeps its jobs, so waiting.")
                if time.monotonic() - self._down_since > _RESTART_S:
                    raise
                await asyncio.sleep(_LONGEST_POLL_S)
            else:
                self._down_since = None
                return answer

    async def _submit(self, path: Path, model: str, fields: dict[str, Any]) -> Any:
        # The same command finds the same job again, after it was stopped.
        stat = path.stat()
        same = [str(path.resolve()), stat.st_size, stat.st_mtime_ns, model, fields]
        key = hashlib.sha256(json.dumps(same).encode()).hexdigest()
        try:
            with path.open("rb") as file:
                response = (
                    await self._client.audio.transcriptions.with_raw_response.create(
                        model=model,
                        file=(f"audio{path.suffix}", file),
                        extra_body=fields | {"background": True},
                        extra_headers={"Idempotency-Key": key},
                    )
                )
        except openai.APIStatusError as error:
            if error.status_code == HTTPStatus.INSUFFICIENT_STORAGE:
                raise NoRoomError from error
            raise
        return json.loads(response.text)

    async def transcribe(
        self,
        path: Path,
        model: str,
        fields: dict[str, Any],
        on_progress: Callable[[float, float], None],
    ) -> SavedTranscript:
        job, pause = await self._submit(path, model, fields), 0.05
        route = f"{_ROUTE}/{job['id']}"
        while job["status"] in ("queued", "in_progress"):
            on_progress(job["seconds_done"], job["duration"])
            await asyncio.sleep(pause := min(1.5 * pause, _LONGEST_POLL_S))
            job = await self._get(route)
        answer = job["status"] == "completed" and await self._get(f"{route}/content")
        # Nothing stays on the server, and a later run tries a failed file anew.
        with suppress(openai.APIError):
            await self._client.delete(route, cast_to=object)
        if not answer:
            error = job["error"] or {"message": "Its job was cancelled on the server."}
            raise ValueError(error["message"])
        return await asyncio.to_thread(SavedTranscript.from_dict, answer)
