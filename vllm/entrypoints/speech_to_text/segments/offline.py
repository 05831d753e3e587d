# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes recordings with an `LLM`, by the same steps as the server."""

import asyncio
import weakref
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

import numpy as np

from vllm.exceptions import GenerationError, VLLMClientError
from vllm.inputs import EngineInput
from vllm.outputs import RequestOutput
from vllm.sampling_params import SamplingParams
from vllm.utils import random_uuid

from ..transcription.protocol import TranscriptionRequest
from .audio.recording import SamplesFile
from .decoding.engine import Engine, Outputs
from .decoding.options import UNSTREAMED_TOKENS, TranscriptionOptions
from .formats.recording_file import RecordingFile
from .names import NamedSpeakers
from .pipeline.bounded import as_finished
from .pipeline.transcriber import Transcriber
from .saved import SavedTranscript

if TYPE_CHECKING:
    from vllm import LLM

_T = TypeVar("_T")

# A path, an open file, samples with their rate, or samples at the model's rate.
_Audio = Path | str | BinaryIO | tuple[np.ndarray, float] | np.ndarray


@dataclass(frozen=True)
class Finished:
    """One input of `transcribe_many`. It has either a `result` or an `error`."""

    index: int
    """Which of the inputs it is."""
    audio: _Audio
    result: SavedTranscript | None = None
    error: Exception | None = None


def _is_in_event_loop() -> bool:
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False


class OfflineTranscriber:
    def __init__(self, llm: "LLM") -> None:
        self._llm = llm
        self._transcriber = Transcriber(llm.llm_engine.vllm_config, fills_engine=True)
        self._outputs: dict[str, asyncio.Queue[RequestOutput | Exception]] = {}
        self._stepper: asyncio.Task[None] | None = None
        # One loop for all calls, since what the recordings share is bound to it.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, self._runner.get_loop().close)

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        if not _is_in_event_loop():
            return self._runner.run(work)
        # A notebook's thread runs a loop already, and cannot run another.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._runner.run, work).result()

    async def _step(self) -> None:
        """Step the engine for all requests, and let them work between the steps."""
        engine = self._llm.llm_engine
        try:
            while self._outputs and engine.has_unfinished_requests():
                for output in engine.step():
                    if output.request_id in self._outputs:
                        assert isinstance(output, RequestOutput)
                        self._outputs[output.request_id].put_nowait(output)
                await asyncio.sleep(0)
        except Exception as error:
            for outputs in self._outputs.values():
                outputs.put_nowait(GenerationError(f"The engine failed: {error}"))

    async def _generate(
        self, prompt: EngineInput, params: SamplingParams, request_id: str
    ) -> Outputs:
        engine = self._llm.llm_engine
        engine.add_request(request_id, prompt, params)
        outputs = self._outputs[request_id] = asyncio.Queue()
        if self._stepper is None or self._stepper.done():
            self._stepper = asyncio.create_task(self._step())
        finished = False
        try:
            while not finished:
                if isinstance(result := await outputs.get(), Exception):
                    raise result
                finished = result.finished
                yield result
        finally:
            del self._outputs[request_id]
            if not finished:
                engine.abort_request([request_id])

    def _open(self, audio: _Audio) -> AbstractContextManager[BinaryIO]:
        if isinstance(audio, Path | str):
            return open(audio, "rb")
        limits = self._transcriber.limits
        if isinstance(audio, np.ndarray):
            return SamplesFile(audio, limits.sample_rate, limits)
        if isinstance(audio, tuple):
            return SamplesFile(np.asarray(audio[0]), audio[1], limits)
        return nullcontext(audio)

    async def _transcribe(
        self, audio: _Audio, options: TranscriptionOptions
    ) -> SavedTranscript:
        engine = Engine(
            random_uuid(),
            self._llm.renderer,
            self._generate,
            count_requests=self._llm.llm_engine.get_num_unfinished_requests,
        )
        recording = None
        # A pipe can be read only once.
        if isinstance(audio, Path | str) and Path(audio).is_file():
            recording = await asyncio.to_thread(
                RecordingFile.of, audio, options.audio_track
            )
        with self._open(audio) as file:
            name = str(getattr(file, "name", ""))
            async with self._transcriber.transcribe(
                engine, options, file, name
            ) as work:
                return SavedTranscript(**vars(await work.finish()), recording=recording)

    def _make_options(self, options: dict[str, Any]) -> TranscriptionOptions:
        """What is not given has the value that it has in a request."""
        defaults = self._llm.model_config.get_diff_sampling_param()
        request = TranscriptionRequest.model_construct(file=cast(Any, None))
        params = request.to_sampling_params(1, defaults)
        params.max_tokens, params.stream_interval = None, UNSTREAMED_TOKENS
        if (transcripts := options.pop("speakers_from", None)) is not None:
            known = options.get("known_speakers", {})
            clips = NamedSpeakers(transcripts).cut_clips(known)
            options["known_speakers"] = known | clips
        return TranscriptionOptions(
            **{"sampling_params": params, "time_words": True} | options
        )

    def transcribe(self, path: _Audio, **options: Any) -> SavedTranscript:
        """Transcribe a path, an open file, or `(samples, rate)`.

        `options` are the fields of `TranscriptionOptions`, and `speakers_from`: saved
        transcripts, or folders of them, whose named people are to be recognised.
        """
        return self._run(self._transcribe(path, self._make_options(options)))

    def transcribe_many(
        self, inputs: Iterable[_Audio], **options: Any
    ) -> Iterator[Finished]:
        """Transcribe enough inputs at once to fill the engine, and yield each as it
        finishes. An input that is bad has an `error`, and the others go on."""
        shared = self._make_options(options)

        async def transcribe(numbered: tuple[int, _Audio]) -> Finished:
            try:
                return Finished(*numbered, await self._transcribe(numbered[1], shared))
            except (OSError, ValueError, VLLMClientError) as error:
                return Finished(*numbered, error=error)

        async def read() -> Finished | None:
            return await anext(results, None)

        async def close() -> None:
            await results.aclose()

        most = self._transcriber.capacity().recordings
        results = as_finished(transcribe, enumerate(inputs), most)
        try:
            while finished := self._run(read()):
                yield finished
        finally:
            self._run(close())
