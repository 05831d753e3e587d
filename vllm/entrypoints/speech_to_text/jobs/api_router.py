# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The routes of jobs. A server has them only if it has a store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from vllm import envs
from vllm.exceptions import GracefulHTTPError

from ..transcription.protocol import TranscriptionRequest
from .database import JobDatabase, use_store
from .intake import accept_job
from .job_queue import JobQueue
from .owners import Caller, hash_api_key
from .payloads import write_answer
from .protocol import ContentQuery, DeletedJob, Job, JobList, ListQuery
from .runner import JobRunner
from .store import JobStore


@asynccontextmanager
async def _run_jobs(app: FastAPI) -> AsyncIterator[None]:
    state, serving = app.state, app.state.openai_serving_transcription
    gigabytes = envs.VLLM_TRANSCRIPTION_STORE_GB
    days = envs.VLLM_TRANSCRIPTION_STORE_DAYS
    if not (gigabytes > 0 and 0 < days < 1e6):
        raise ValueError(
            "VLLM_TRANSCRIPTION_STORE_GB and VLLM_TRANSCRIPTION_STORE_DAYS must be "
            "above 0, and the days below a million."
        )
    folder = Path(envs.VLLM_TRANSCRIPTION_STORE).expanduser().absolute()
    database = JobDatabase(folder, days * 86400)
    state.transcription_store = store = JobStore(database, gigabytes * 1e9)
    state.transcription_salt = database.salt
    is_draining = partial(getattr, state, "draining", False)
    runner = JobRunner(serving, JobQueue(database), is_draining)

    async def accept(request: TranscriptionRequest, raw: Request) -> Response:
        caller = await run_in_threadpool(_identify, raw)
        response = await accept_job(serving, store, caller, request, raw)
        runner.wake()
        return response

    serving.accept_job = accept
    async with runner.running():
        yield


router = APIRouter(prefix="/v1/audio/transcriptions", lifespan=_run_jobs)


def _store(request: Request) -> JobStore:
    return request.app.state.transcription_store


def _identify(request: Request) -> Caller:
    """If the server has API keys, its middleware has checked this one."""
    state = request.app.state
    key = request.headers.get("authorization", "").partition(" ")[2]
    has_keys = any(state.args.api_key or [envs.VLLM_API_KEY])
    return Caller(key, hash_api_key(key, state.transcription_salt), has_keys)


_Caller = Annotated[Caller, Depends(_identify)]


@router.get("")
async def list_transcription_jobs(
    query: Annotated[ListQuery, Query()], caller: _Caller, request: Request
) -> JobList:
    if not caller.is_verified:
        message = "Jobs are listed only on a server with API keys (--api-key)."
        raise GracefulHTTPError(message, HTTPStatus.FORBIDDEN)
    return await use_store(_store(request).page, query, caller.hash)


@router.get("/{id}")
async def retrieve_transcription_job(id: str, caller: _Caller, request: Request) -> Job:
    return await use_store(_store(request).get, id, caller.hash)


@router.get("/{id}/content")
async def retrieve_transcription_content(
    id: str, query: Annotated[ContentQuery, Query()], caller: _Caller, request: Request
) -> Response:
    content = await use_store(_store(request).read, id, caller.hash, query.partial)
    return await asyncio.to_thread(write_answer, *content, query)


@router.post("/{id}/cancel")
async def cancel_transcription_job(id: str, caller: _Caller, request: Request) -> Job:
    job = await use_store(_store(request).cancel, id, caller.hash)
    if job.status != "cancelled":
        message = f"The job has already ended: its status is {job.status}."
        raise GracefulHTTPError(message, HTTPStatus.CONFLICT)
    return job


@router.delete("/{id}")
async def delete_transcription_job(
    id: str, caller: _Caller, request: Request
) -> DeletedJob:
    await use_store(_store(request).delete, id, caller.hash)
    return DeletedJob(id=id)
