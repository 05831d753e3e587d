# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Accepts a request as a job."""

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response

from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger

from ..segments.server.request import get_options
from ..segments.server.serving import SegmentServing
from ..transcription.protocol import TranscriptionRequest
from . import payloads
from .database import use_store
from .idempotency import IdempotencyKey
from .owners import Caller
from .protocol import Job
from .store import JobStore, Upload

logger = init_logger(__name__)

# The client may choose its request's id, and the store keeps it.
_MAX_REQUEST_ID_CHARACTERS = 200


def _accepted(job: Job, request_id: str) -> Response:
    logger.info(
        "Job %s is accepted: request=%s status=%s duration=%.1fs",
        job.id,
        request_id,
        job.status,
        job.duration,
    )
    return JSONResponse(job.model_dump(), 202)


async def accept_job(
    serving: SegmentServing,
    store: JobStore,
    caller: Caller,
    request: TranscriptionRequest,
    raw: Request,
) -> Response:
    """Refuse what can be refused at once, and store the rest as a job."""
    if request.stream:
        raise VLLMValidationError("A job cannot stream.", parameter="stream")
    named = request.model
    if error := await serving._check_model(request):
        return JSONResponse(error.model_dump(), error.error.code)
    # That check replaces one of OpenAI's names, for which any model will do.
    if request.model != named:
        request.model = None
    metadata = payloads.get_metadata(request)
    options = get_options(
        payloads.for_every_format(request), serving.default_sampling_params
    )
    engine = await serving.make_engine(request, raw)
    request_id = engine.request_id[:_MAX_REQUEST_ID_CHARACTERS]

    key = None
    if header := raw.headers.get("idempotency-key"):
        key = await run_in_threadpool(IdempotencyKey.of, header, caller, request)
        # A signed URL may have expired since the first try.
        if key.url_fingerprint and (job := await use_store(store.find_by_url, key)):
            return _accepted(job, request_id)
    await serving.fetch_file(request)
    audio, filename = request.file.file, request.file.filename
    recording = await serving.transcriber.check(engine, options, audio, filename)
    if key:
        key = await run_in_threadpool(key.with_file, request)
    upload = Upload(
        audio,
        payloads.dump_request(request),
        request.model or None,
        round(recording.seconds, 3),
        recording.channels,
        payloads.answer_fields(request),
        caller.hash if caller.is_verified else None,
        key,
        payloads.shown_filename(filename),
        metadata,
        request_id,
    )
    return _accepted(await use_store(store.add, upload), request_id)
