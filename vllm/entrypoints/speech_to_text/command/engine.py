# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The back end that is the command's own engine."""

import argparse
import signal
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import psutil
import transformers

from vllm.config import ModelConfig, SchedulerConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.startup import cli_env_setup
from vllm.entrypoints.launchers.api_server.entry import (
    build_async_engine_client_from_engine_args,
)
from vllm.logger import configure_logging_from_args
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils import random_uuid
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.mem_constants import GiB_bytes

from ..segments.adapters import require_adapter
from ..segments.decoding.engine import Engine
from ..segments.pipeline.transcriber import Transcriber
from ..segments.saved import SavedTranscript
from ..segments.server.request import get_options
from ..transcription.protocol import TranscriptionRequest
from .arguments import DEFAULT_MODEL
from .backends import ANSWER, Backend, Order, UsageError
from .engine_flags import add_engine_flags
from .progress import say

# This holds a dozen windows of the largest Whisper.
_SMALL_CACHE_BYTES = 4 * GiB_bytes


def _make_request(fields: dict[str, Any]) -> TranscriptionRequest:
    """The request that a server would get, but for its file."""
    return TranscriptionRequest.model_construct(**ANSWER, **fields)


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


def get_usage_context() -> UsageContext:
    """The use for which vLLM is to size the engine's steps.

    A card on which a server takes larger steps than usual gets the largest, which
    are for offline use. Other devices get a server's, because a larger step takes
    memory that a long recording needs as KV cache.
    """
    server = UsageContext.OPENAI_API_SERVER
    tokens, _ = AsyncEngineArgs.get_batch_defaults(world_size=1)
    is_large = tokens[server] > SchedulerConfig.DEFAULT_MAX_NUM_BATCHED_TOKENS
    return UsageContext.LLM_CLASS if is_large else server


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
async def connect(
    args: argparse.Namespace, fields: dict[str, Any]
) -> AsyncIterator[Backend]:
    # Without an engine flag on the command line, vLLM's `main` has done none of this.
    cli_env_setup()
    add_engine_flags(FlexibleArgumentParser()).parse_args([], args)
    configure_logging_from_args(args)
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
        engine_args, usage_context=get_usage_context()
    )
    async with AsyncExitStack() as exit_stack:
        with _children_ignore_ctrl_c():
            client = await exit_stack.enter_async_context(starting)
        transcriber = Transcriber(
            client.vllm_config, engine_client=client, fills_engine=True
        )
        exit_stack.callback(transcriber.shutdown)
        defaults = client.model_config.get_diff_sampling_param()
        # What is wrong for every file is told once.
        transcriber.source.plan(get_options(_make_request(fields), defaults))

        @asynccontextmanager
        async def transcribe(order: Order) -> AsyncIterator[SavedTranscript]:
            engine, path = Engine.of(client, random_uuid()), order.path
            request = _make_request(fields | {"prediction": order.prediction})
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
