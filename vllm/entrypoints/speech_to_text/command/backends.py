# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a file, with the command's own engine or on a server."""

import argparse
import asyncio
import math
import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import openai
import psutil
import transformers

from vllm.config import ModelConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.api_server.entry import (
    build_async_engine_client_from_engine_args,
)
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils import random_uuid
from vllm.utils.mem_constants import GiB_bytes

from ..segments.adapters import require_adapter
from ..segments.decoding.engine import Engine
from ..segments.pipeline.transcriber import Transcriber
from ..segments.saved import SavedTranscript
from ..segments.server.request import get_options
from ..transcription.protocol import TranscriptionRequest
from .arguments import DEFAULT_MODEL
from .jobs import Jobs, NoRoomError, Order, has_jobs
from .progress import say
from .remote import Remote

# Every format can be made from this answer.
_ANSWER: dict[str, Any] = {
    "response_format": "diarized_json",
    "timestamp_granularities": ["word"],
}
_SERVER_INFLIGHT = 64
# This holds a dozen windows of the largest Whisper.
_SMALL_CACHE_BYTES = 4 * GiB_bytes
# These fields of a stream's events are no part of the transcript.
_OF_THE_STREAM = ("type", "duration", "usage", "subtitles")


class UsageError(Exception):
    """The command itself is wrong, so no file can be transcribed."""


class Backend(NamedTuple):
    transcribe: Callable[[Order], AbstractAsyncContextManager[SavedTranscript]]
    """The block saves the transcript. Until it has, a server keeps its own copy."""
    check_running: Callable[[], Awaitable[object]]
    """Raises if no further file can be transcribed."""
    inflight: int
    model: str


def make_request(fields: dict[str, Any]) -> TranscriptionRequest:
    """The request that a server would get, but for its file."""
    return TranscriptionRequest.model_construct(**_ANSWER, **fields)


@contextmanager
def _children_ignore_ctrl_c() -> Iterator[None]:
    """A terminal sends Ctrl-C to the engine too, which would print a traceback.

    Processes inherit the mask of the thread that starts them. The signal reaches
    this process through another thread, and the engine ends with its parent.
    """
    # Starting this would lift the mask.
    resource_tracker.ensure_running()
    started = threading.Event()
    threading.Thread(target=started.wait).start()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        started.set()


def _fit_to_host(
    engine_args: AsyncEngineArgs, model_config: ModelConfig, eager: bool | None
) -> None:
    """Let Whisper start quickly on a CPU, beside the user's other programs.

    With vLLM's defaults, its KV cache would need nearly all of the host's memory.
    """
    is_small = current_platform.is_cpu() and model_config.is_encoder_decoder
    engine_args.enforce_eager = is_small if eager is None else eager
    if is_small and not (
        engine_args.kv_cache_memory_bytes or engine_args.gpu_memory_utilization
    ):
        available = psutil.virtual_memory().available
        engine_args.kv_cache_memory_bytes = min(_SMALL_CACHE_BYTES, available // 4)


@asynccontextmanager
async def own_engine(
    args: argparse.Namespace, fields: dict[str, Any]
) -> AsyncIterator[Backend]:
    if args.log_level == "ERROR":
        # Transformers logs by itself, and warns of harmless settings in checkpoints.
        transformers.logging.set_verbosity_error()
    args.model = args.model or DEFAULT_MODEL
    if args.prediction and args.speculative_config is None:
        args.speculative_config = {"method": "prediction"}
    engine_args = AsyncEngineArgs.from_cli_args(args)
    engine_args.enforce_eager = bool(args.enforce_eager)
    model_config = engine_args.create_model_config()
    try:
        require_adapter(model_config)
    except ValueError as error:
        raise UsageError(error) from error
    _fit_to_host(engine_args, model_config, args.enforce_eager)
    say("Starting the engine. --log-level INFO shows what it is doing.")
    starting = build_async_engine_client_from_engine_args(
        engine_args,
        usage_context=UsageContext.OPENAI_BATCH_RUNNER,
    )
    async with AsyncExitStack() as exit_stack:
        with _children_ignore_ctrl_c():
            client = await exit_stack.enter_async_context(starting)
        transcriber = Transcriber(client.vllm_config, engine_client=client)
        exit_stack.callback(transcriber.shutdown)
        defaults = client.model_config.get_diff_sampling_param()
        # What is wrong for every file is told once.
        transcriber.source.plan(get_options(make_request(fields), defaults))

        @asynccontextmanager
        async def transcribe(order: Order) -> AsyncIterator[SavedTranscript]:
            engine, path = Engine.of(client, random_uuid()), order.path
            request = make_request(fields | {"prediction": order.prediction})
            own = get_options(request, defaults)
            with path.open("rb") as file:
                async with transcriber.transcribe(engine, own, file, path.name) as work:
                    order.on_progress(0, seconds := work.recording.seconds)
                    result = await work.finish(lambda s: order.on_progress(s, seconds))
            yield SavedTranscript(**vars(result))

        async def check_running() -> None:
            if client.errored:
                raise client.dead_error

        inflight = transcriber.capacity().recordings
        yield Backend(transcribe, check_running, inflight, args.model)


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
async def server(
    args: argparse.Namespace, fields: dict[str, Any]
) -> AsyncIterator[Backend]:
    remote = Remote(args.url, args.api_key or os.getenv("OPENAI_API_KEY") or "none")
    async with remote.client:
        models = await remote.list_models()
        model = args.model or models[0]
        jobs = Jobs(remote, model) if await has_jobs(remote) else None

        @asynccontextmanager
        async def transcribe(order: Order) -> AsyncIterator[SavedTranscript]:
            body = _ANSWER | fields | {"prediction": order.prediction}
            if jobs:
                # A file for which the store has no room can still be streamed.
                with suppress(NoRoomError):
                    async with jobs.transcribe(order, body) as transcript:
                        yield transcript
                    return
            stream = await remote.ask(partial(_open_stream, remote, model, order, body))
            remote.open_streams += 1
            try:
                reading = _read_stream(remote, stream, order, body)
                transcript = await remote.wait_for(reading)
            finally:
                remote.open_streams -= 1
            yield transcript

        yield Backend(transcribe, remote.list_models, _SERVER_INFLIGHT, model)
