# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a file as a job, which outlives both the command and its server."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from vllm.utils import random_uuid

from ..segments.saved import SavedTranscript
from .backends import Order
from .remote import PATIENT, Remote

_ROUTE = "/audio/transcriptions"
_LONGEST_POLL_S = 2.0
_DELETE_S = 30


class NoRoomError(Exception):
    """The server's store is full."""


class _Job(BaseModel):
    """Only what the command needs, so that other versions of the server will do."""

    id: str
    status: str
    duration: float
    seconds_done: float
    error: dict[str, Any] | None = None


def _read_job(answer: str) -> _Job:
    try:
        return _Job.model_validate_json(answer)
    except ValidationError:
        raise ValueError(f"The server's answer is no job: {answer[:80]!r}.") from None


async def has_jobs(remote: Remote) -> bool:
    """Only a server with a store has the route that cancels, and it takes no GET."""
    route = f"{_ROUTE}/job_none/cancel"
    try:
        await remote.ask(partial(remote.client.get, route, cast_to=str))
    except openai.APIStatusError as error:
        return error.status_code == HTTPStatus.METHOD_NOT_ALLOWED
    return False


class Jobs:
    def __init__(self, remote: Remote, model: str) -> None:
        self._remote, self._client, self._model = remote, remote.client, model

    async def _get(self, path: str) -> str:
        request = partial(self._client.get, f"{_ROUTE}/{path}", cast_to=str)
        return await self._remote.ask(request, PATIENT)

    async def _upload(self, path: Path, fields: dict[str, Any], key: str) -> str:
        with self._remote.open_upload(path) as file:
            response = await self._client.audio.transcriptions.with_raw_response.create(
                model=self._model,
                file=(f"audio{path.suffix}", file),
                extra_body=fields | {"background": True},
                extra_headers={"Idempotency-Key": key},
            )
        return response.text

    async def _delete(self, job: _Job) -> None:
        """A job that stays behind expires by itself, so this is tried only once."""
        with suppress(openai.APIError):
            route = f"{_ROUTE}/{job.id}"
            await self._client.delete(
                route, cast_to=str, options={"timeout": _DELETE_S}
            )

    async def _submit(self, path: Path, fields: dict[str, Any], key: str) -> _Job:
        try:
            upload = partial(self._upload, path, fields, key)
            return _read_job(await self._remote.ask(upload, PATIENT))
        except openai.APIStatusError as error:
            if error.status_code == HTTPStatus.INSUFFICIENT_STORAGE:
                raise NoRoomError from error
            raise

    async def _wait_for_content(self, job: _Job, order: Order) -> str:
        pause = 0.05
        while job.status in ("queued", "in_progress"):
            order.on_progress(job.seconds_done, job.duration)
            await asyncio.sleep(pause := min(1.5 * pause, _LONGEST_POLL_S))
            job = _read_job(await self._get(job.id))
        if job.status == "completed":
            return await self._get(f"{job.id}/content")
        cause = job.error or {"message": "Its job was cancelled on the server."}
        if not job.seconds_done:
            await self._delete(job)
            raise ValueError(cause["message"])
        raise ValueError(
            f"{cause['message']} Until this is run again, the server keeps the first "
            f"{job.seconds_done:.0f} s at /v1{_ROUTE}/{job.id}/content?partial=true"
        )

    @asynccontextmanager
    async def transcribe(
        self, order: Order, fields: dict[str, Any]
    ) -> AsyncIterator[SavedTranscript]:
        """The job is deleted only if the block ends well. Until then, the same
        command finds it again."""
        same = [order.identity, order.path.suffix, self._model, fields]
        key = hashlib.sha256(json.dumps(same).encode()).hexdigest()
        job = await self._submit(order.path, fields, key)
        if job.status in ("failed", "cancelled"):  # An earlier run left it.
            await self._delete(job)
            job = await self._submit(order.path, fields, key)
        try:
            content = await self._wait_for_content(job, order)
        except openai.NotFoundError:
            # The same command, running twice, has shared the job and deleted it.
            job = await self._submit(order.path, fields, random_uuid())
            content = await self._wait_for_content(job, order)
        try:
            transcript = await asyncio.to_thread(SavedTranscript.from_json, content)
        except ValueError as error:
            raise ValueError(
                f"The server's answer is no transcript, so its job is kept. {error}"
            ) from error
        yield transcript
        await self._delete(job)
