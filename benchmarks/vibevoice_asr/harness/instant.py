# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A real API server whose engine answers at once, so that only the front end counts.

The stand-in takes the place of the engine's process. It gives each token as an output
of its own, so the server detokenizes, counts and parses as it does in front of a GPU.
"""

import asyncio
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import httpx
import psutil
from transformers import GenerationConfig, PreTrainedTokenizerBase

from vllm.entrypoints.launchers.api_server import entry
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.multimodal.media.audio_stream import AudioReader
from vllm.v1.engine import (
    EngineCoreOutput,
    EngineCoreOutputs,
    EngineCoreRequest,
    FinishReason,
)
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.serial_utils import MsgpackEncoder

from . import checkpoints, reference, sized

# The outputs in a step. A GPU that is kept full has more.
BUSY = 16
_FRAMES_PER_SECOND = 7.5
# A forked server needs no imports of its own.
_PROCESSES = multiprocessing.get_context("fork")


class InstantCore:
    """Writes those of `segments` that end within a request's audio.

    A busy engine's step has outputs for many requests, which share the server's work
    for that step. Here a request has `step_size()` outputs in a step by itself.
    """

    engine_ranks_managed = [0]
    resources = SimpleNamespace(engine_dead=False, stop_requested=False)

    def __init__(
        self,
        segments: list[Segment],
        tokenizer: PreTrainedTokenizerBase,
        step_size: Callable[[], int],
    ) -> None:
        self._step_size = step_size
        self._segments, self._tokenizer = segments, tokenizer
        self._end_token = tokenizer.eos_token_id
        self._answers: dict[str, Iterator[int]] = {}
        self._has_work = asyncio.Event()

    async def add_request_async(self, request: EngineCoreRequest) -> None:
        MsgpackEncoder().encode(request)
        frames = sum(item.mm_position.length for item in request.mm_features or ())
        heard = [s for s in self._segments if s.end < frames / _FRAMES_PER_SECOND]
        answer = self._tokenizer.encode(write_answer(heard))
        self._answers[request.request_id] = iter([*answer, self._end_token])
        self._has_work.set()

    async def get_output_async(self) -> EngineCoreOutputs:
        # Requests read their outputs before the next come, as between real steps.
        await asyncio.sleep(0)
        while not self._answers:
            self._has_work.clear()
            await self._has_work.wait()
        outputs = []
        for id, answer in list(self._answers.items()):
            for token in islice(answer, self._step_size()):
                outputs.append(output := EngineCoreOutput(id, [token]))
                if token == self._end_token:
                    output.finish_reason = FinishReason.STOP
                    del self._answers[id]
        return EngineCoreOutputs(outputs=outputs)

    async def abort_requests_async(self, request_ids: list[str]) -> None:
        for id in request_ids:
            self._answers.pop(id, None)

    async def get_supported_tasks_async(self) -> tuple[str, ...]:
        return ("generate", "transcription")

    async def reset_mm_cache_async(self) -> None:
        pass

    def shutdown(self, timeout: float | None = None) -> None:
        pass


def _save_checkpoint(segments: list[Segment], folder: str) -> PreTrainedTokenizerBase:
    """It has no weights, and a token for each word as the real one has."""
    text = reference.trained_prompt(1) + write_answer(segments)
    tokenizer = checkpoints.small_tokenizer(text, size=2000)
    config = checkpoints.make_config(tokenizer, sized.TINY_ENCODER, sized.TINY_DECODER)
    config.architectures = ["VibeVoiceAsrForConditionalGeneration"]
    config.save_pretrained(folder)
    GenerationConfig(eos_token_id=tokenizer.eos_token_id).save_pretrained(folder)
    checkpoints.save_processor(tokenizer, Path(folder))
    return tokenizer


@dataclass
class InstantServer:
    folder: str
    pid: int = 0
    step_size: Any = field(default_factory=lambda: _PROCESSES.RawValue("i", BUSY))
    _reading: Any = field(default_factory=lambda: _PROCESSES.Value("d"))

    @property
    def client(self) -> httpx.Client:
        transport = httpx.HTTPTransport(uds=f"{self.folder}/socket", verify=False)
        return httpx.Client(transport=transport, base_url="http://x", timeout=None)

    def cpu_seconds(self) -> tuple[float, float, float]:
        """What the server has spent so far in `AudioReader` and its workers, and on
        all the rest. Last is its own process's time in the system's kernel."""
        server, reading = psutil.Process(self.pid), self._reading.value
        workers = sum(sum(child.cpu_times()[:2]) for child in server.children())
        user, system, *_ = server.cpu_times()
        return reading + workers, user + system - reading, system

    def pin(self, cores: list[int]) -> None:
        server = psutil.Process(self.pid)
        for process in (server, *server.children()):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, cores)

    def _count(self, read: Callable[..., Any], *args: Any) -> Any:
        start, result = time.thread_time(), read(*args)
        with self._reading.get_lock():
            self._reading.value += time.thread_time() - start
        return result

    def run(self, segments: list[Segment], voice_model: Path) -> None:
        measure, blocks = AudioReader.measure, AudioReader.blocks

        def counted_blocks(reader: AudioReader) -> Iterator[Any]:
            own = blocks(reader)
            while (block := self._count(next, own, None)) is not None:
                yield block

        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        tokenizer = _save_checkpoint(segments, self.folder)
        core = InstantCore(segments, tokenizer, lambda: self.step_size.value)
        flags = [f"--model={self.folder}", f"--uds={self.folder}/socket"]
        with (
            patch.object(EngineCoreClient, "make_async_mp_client", return_value=core),
            patch.object(AudioReader, "measure", lambda r: self._count(measure, r)),
            patch.object(AudioReader, "blocks", counted_blocks),
            patch.dict(os.environ, VLLM_TRANSCRIPTION_VOICE_MODEL=str(voice_model)),
            patch.object(sys, "argv", ["vllm", *flags]),
        ):
            entry.main()


@contextmanager
def serve_instantly(
    segments: list[Segment], voice_model: Path
) -> Iterator[InstantServer]:
    with TemporaryDirectory() as folder:
        server = InstantServer(folder)
        process = _PROCESSES.Process(target=server.run, args=[segments, voice_model])
        process.start()
        server.pid = process.pid or 0
        try:
            while True:
                try:
                    server.client.get("/version")
                    break
                except httpx.TransportError as error:
                    if not process.is_alive():
                        raise RuntimeError("The server did not start.") from error
                    time.sleep(0.25)
            yield server
        finally:
            process.kill()
            process.join()
