# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes files with an `LLM`, by the same steps as the server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm.inputs import EngineInput
from vllm.outputs import RequestOutput
from vllm.sampling_params import SamplingParams
from vllm.utils import random_uuid

from ._engine import Engine, Outputs
from ._source import TranscriptionOptions
from .admission import AudioAdmission
from .transcriber import Transcriber
from .transcript.result import TranscriptionResult
from .transcription import Transcription

if TYPE_CHECKING:
    from vllm import LLM


def _is_in_event_loop() -> bool:
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False


class OfflineTranscriber:
    def __init__(self, llm: "LLM") -> None:
        self._llm = llm
        self._transcriber = Transcriber(llm.llm_engine.vllm_config)
        # With one file at a time, nothing has to wait its turn.
        self._transcriber.admission = AudioAdmission(0)
        self._outputs: dict[str, asyncio.Queue[RequestOutput]] = {}

    async def _generate(
        self, prompt: EngineInput, params: SamplingParams, request_id: str
    ) -> Outputs:
        """Whichever request has nothing to read steps the engine for all."""
        engine = self._llm.llm_engine
        engine.add_request(request_id, prompt, params)
        outputs = self._outputs[request_id] = asyncio.Queue()
        finished = False
        try:
            while not finished:
                while outputs.empty():
                    for output in engine.step():
                        if output.request_id in self._outputs:
                            assert isinstance(output, RequestOutput)
                            self._outputs[output.request_id].put_nowait(output)
                    await asyncio.sleep(0)
                result = outputs.get_nowait()
                finished = result.finished
                yield result
        finally:
            del self._outputs[request_id]
            if not finished:
                engine.abort_request([request_id])

    async def _transcribe(
        self, path: Path, options: TranscriptionOptions
    ) -> TranscriptionResult:
        engine = Engine(random_uuid(), self._llm.renderer, self._generate)
        transcription = Transcription(self._transcriber, engine, options)
        with path.open("rb") as file:
            async with aclosing(transcription):
                await transcription.start(file, path.name)
                async for _ in transcription.events():
                    pass
        return transcription.result

    def transcribe(self, path: Path | str, **options: Any) -> TranscriptionResult:
        """`options` are the fields of `TranscriptionOptions`."""
        if "sampling_params" not in options:
            params = options["sampling_params"] = (
                self._llm.get_default_sampling_params()
            )
            params.max_tokens = None
        work = self._transcribe(Path(path), TranscriptionOptions(**options))
        if not _is_in_event_loop():
            return asyncio.run(work)
        # A notebook's thread runs a loop already, and cannot run another.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
