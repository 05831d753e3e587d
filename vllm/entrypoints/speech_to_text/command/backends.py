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
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

import openai
import transformers
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.api_server.entry import (
    build_async_engine_client_from_engine_args,
)
from vllm.usage.usage_lib import UsageContext
from vllm.utils import random_uuid

from ..segments.adapters import require_adapter
from ..segments.decoding.engine import Engine
from ..segments.pipeline.transcriber import Transcriber
from ..segments.saved import SavedTranscript
from ..segments.server.request import get_options
from ..transcription.protocol import TranscriptionRequest
from .arguments import DEFAULT_MODEL
from .jobs import Jobs, NoRoomError, has_jobs

# Is told how far a recording has been transcribed, and its duration.
OnProgress = Callable[[float, float], None]

# Every format can be made from this answer.
_ANSWER: dict[str, Any] = {
    "response_format": "diarized_json",
    "timestamp_granularities": ["word"],
}
_SERVER_INFLIGHT = 64


class Backend(NamedTuple):
    transcribe: Callable[[Path, str | None, OnProgress], Awaitable[SavedTranscript]]
    """Takes a recording, its prediction, and what to tell of the progress."""
    check_running: Callable[[], Awaitable[None]]
    """Raises if no further file can be transcribed."""
    inflight: int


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
    require_adapter(engine_args.create_model_config())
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

        async def transcribe(
            path: Path, prediction: str | None, on_progress: OnProgress
        ) -> SavedTranscript:
            engine = Engine.of(client, random_uuid())
            own = get_options(
                make_request(fields | {"prediction": prediction}), defaults
            )
            with path.open("rb") as file:
                async with transcriber.transcribe(engine, own, file, path.name) as work:
                    on_progress(0, duration := work.recording.seconds)
                    result = await work.finish(lambda end: on_progress(end, duration))
            return SavedTranscript(**vars(result))

        async def check_running() -> None:
            if client.errored:
                raise client.dead_error

        yield Backend(transcribe, check_running, transcriber.capacity().recordings)


@asynccontextmanager
async def server(
    args: argparse.Namespace, fields: dict[str, Any]
) -> AsyncIterator[Backend]:
    url = args.url.rstrip("/").removesuffix("/v1") + "/v1"
    key = args.api_key or os.getenv("OPENAI_API_KEY") or "none"
    # A transcription may wait its turn for hours.
    timeout = openai.Timeout(None, connect=10)
    async with openai.AsyncOpenAI(base_url=url, api_key=key, timeout=timeout) as client:

        async def list_models() -> list[str]:
            try:
                return [model.id async for model in client.models.list(timeout=60)]
            except openai.APIConnectionError as error:
                raise ConnectionError(f"No server answers at {url}.") from error

        async def check_running() -> None:
            await list_models()

        async def transcribe(
            path: Path, prediction: str | None, on_progress: OnProgress
        ) -> SavedTranscript:
            if jobs:
                body = _ANSWER | fields | {"prediction": prediction}
                # A file for which the store has no room can still be streamed.
                with suppress(NoRoomError):
                    return await jobs.transcribe(path, model, body, on_progress)
            segments, duration = [], 0.0
            with path.open("rb") as file:
                stream = await client.audio.transcriptions.create(
                    model=model,
                    # Only the extension matters, and a name may not be valid Unicode.
                    file=(f"audio{path.suffix}", file),
                    stream=True,
                    extra_body=_ANSWER | fields | {"prediction": prediction},
                )
            async with stream:
                async for event in stream:
                    data: dict[str, Any] = event.to_dict(warnings=False)
                    duration = data.get("duration", duration)
                    if data["type"] == "transcript.text.segment":
                        segments.append(data)
                        on_progress(data["end"], duration)
                    elif data["type"] == "transcript.text.done":
                        seconds = min(
                            fields.get("end", duration), duration
                        ) - fields.get("start", 0)
                        data["usage"] = {"seconds": math.ceil(round(seconds, 6))}
                        data["known_speaker_names"] = fields.get("known_speaker_names")
                        data["segments"] = segments
                        return await asyncio.to_thread(SavedTranscript.from_dict, data)
            raise ConnectionError("The server's answer broke off.")

        models = await list_models()
        model = args.model or models[0]
        jobs = Jobs(client) if await has_jobs(client) else None
        yield Backend(transcribe, check_running, _SERVER_INFLIGHT)
