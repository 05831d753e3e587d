# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The routes of jobs. A server has them only if it has a store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Request, Response

from vllm import envs
from vllm.exceptions import GracefulHTTPError

from .payloads import write_answer
from .protocol import ContentQuery, DeletedJob, Job
from .runner import JobRunner
from .store import JobStore, use_store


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
    state.transcription_store = store = JobStore(folder, gigabytes * 1e9, days * 86400)
    runner = JobRunner(serving, store, lambda: getattr(state, "draining", False))
    serving.accept_job = runner.accept
    async with runner.running():
        yield


router = APIRouter(prefix="/v1/audio/transcriptions/{id}", lifespan=_run_jobs)


def _store(request: Request) -> JobStore:
    return request.app.state.transcription_store


@router.get("")
async def retrieve_transcription_job(id: str, request: Request) -> Job:
    return await use_store(_store(request).get, id)


@router.get("/content")
async def retrieve_transcription_content(
    id: str, query: Annotated[ContentQuery, Query()], request: Request
) -> Response:
    transcript, fields = await use_store(_store(request).read, id)
    return await asyncio.to_thread(write_answer, transcript, fields, query)


@router.post("/cancel")
async def cancel_transcription_job(id: str, request: Request) -> Job:
    job = await use_store(_store(request).cancel, id)
    if job.status != "cancelled":
        message = f"The job has already ended: its status is {job.status}."
        raise GracefulHTTPError(message, HTTPStatus.CONFLICT)
    return job


@router.delete("")
async def delete_transcription_job(id: str, request: Request) -> DeletedJob:
    await use_store(_store(request).delete, id)
    return DeletedJob(id=id)
