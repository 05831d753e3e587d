# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The one way to a transcript, for HTTP, jobs, Python and the command alike."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from vllm import envs
from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMClientError
from vllm.logger import init_logger
from vllm.multimodal.media.audio_stream import AudioWarning, AudioWorkers
from vllm.v1.engine.exceptions import EngineShutdownError

from ..adapters import make_source
from ..audio.recording import Recording
from ..decoding.budget import TokenBudget
from ..decoding.engine import Engine
from ..decoding.metrics import get_metrics
from ..decoding.options import TranscriptionOptions
from ..decoding.source import RecordingTask, WindowPlan
from ..options import MIN_WINDOW_S
from ..speakers.ids import SpeakerIds
from ..speakers.linking import SpeakerLinker
from ..speakers.loading import load_voice_model
from ..speakers.references import decode_reference
from ..speakers.roster import Roster
from ..transcript.result import TranscriptionResult
from .admission import AudioAdmission, get_seconds_to_fill
from .resuming import EarlierRun
from .transcription import Transcription
from .word_timer import WordTimer

logger = init_logger(__name__)

# More channels than these share the memory of their one pass.
_FULL_PASS_CHANNELS = 2
# Each recording holds a file open, and a process may often have only 1,024.
_MAX_OPEN_FILES = 512

_UNUSED_PREDICTION = (
    "prediction has no effect on this request. It needs a model that takes drafts, "
    """and --speculative-config '{"method": "prediction"}'."""
)


class Capacity(NamedTuple):
    seconds: float
    windows: int
    """How much audio, and in how many windows, this process can have in the engine."""
    recordings: int
    """How many recordings keep the engine busy while further ones are being read."""


class Transcriber:
    """It holds what all transcriptions of one engine share."""

    def __init__(
        self,
        vllm_config: VllmConfig,
        executor: ThreadPoolExecutor | None = None,
        engine_client: EngineClient | None = None,
        fills_engine: bool = False,
    ) -> None:
        """`executor` decodes the audio. `engine_client` is a server's. With
        `fills_engine`, the limit on audio in memory grows with the KV cache."""
        self.source = make_source(vllm_config, engine_client)
        self.limits = self.source.limits
        self._vllm_config = vllm_config
        self._executor = executor
        self.workers = AudioWorkers()
        self._word_timer = WordTimer(
            envs.VLLM_TRANSCRIPTION_ALIGNER or "",
            envs.VLLM_TRANSCRIPTION_ALIGNER_DEVICE,
        )
        config = vllm_config.model_config
        self._voice_model = load_voice_model(config.model, config.revision)
        seconds: float = envs.VLLM_MAX_AUDIO_INFLIGHT_S
        if fills_engine:
            seconds = get_seconds_to_fill(self.capacity().seconds)
        self._admission = AudioAdmission(seconds)
        # Audio stays in memory until it is aligned, which can take long. Such audio
        # waits in a line of its own, so that half of the room is left to the rest.
        self._aligner_admission = AudioAdmission(seconds / 2)

    def shutdown(self) -> None:
        self.workers.shutdown()
        self._word_timer.shutdown()
        if self._voice_model:
            self._voice_model.shutdown()

    def capacity(self) -> Capacity:
        config = self._vllm_config
        ranks = config.parallel_config.data_parallel_size
        sequences = config.scheduler_config.max_num_seqs * ranks
        return Capacity(*self.source.capacity(), min(_MAX_OPEN_FILES, 2 * sequences))

    def longest_plain_pass_s(self) -> float:
        """The longest recording that fits one pass, given no prompt or hotwords."""
        seconds = self.source.longest_pass_s()
        plan = WindowPlan(seconds, seconds, 1)
        return _within_memory(plan, 1, self._admission).one_pass_s

    async def check(
        self,
        engine: Engine,
        options: TranscriptionOptions,
        file: BinaryIO,
        filename: str | None,
    ) -> Recording:
        """Refuse what `transcribe` would refuse, as far as that takes no decoding.

        The recording that is returned tells its `seconds` and its `channels`.
        """
        async with self._prepare(engine, options, file, filename) as transcription:
            transcription.recording.check_start()
            return transcription.recording

    @asynccontextmanager
    async def transcribe(
        self,
        engine: Engine,
        options: TranscriptionOptions,
        file: BinaryIO,
        filename: str | None,
        admissions: Sequence[AudioAdmission] = (),
        earlier: TranscriptionResult | None = None,
    ) -> AsyncIterator[Transcription]:
        """Refuse whatever is wrong with a request, and submit its first windows.

        Each window also waits in the lines of `admissions`. With `earlier`, an
        unfinished result for the same file and options, the result begins with its
        segments, and the events go on after them.
        """
        started_at, transcription, outcome = time.monotonic(), None, None
        is_started = False
        try:
            async with self._prepare(
                engine, options, file, filename, earlier
            ) as transcription:
                await transcription.start([*admissions, *self._admissions(options)])
                is_started = True
                yield transcription
        except EngineShutdownError:
            outcome = "abort"
            raise
        except Exception as error:
            if not is_started:
                is_refusal = isinstance(error, VLLMClientError | ValueError)
                outcome = "refused" if is_refusal else "error"
            raise
        finally:
            _report(engine, transcription, outcome, time.monotonic() - started_at)

    def _admissions(self, options: TranscriptionOptions) -> list[AudioAdmission]:
        """The lines in which a request's audio waits, the narrowest first."""
        if options.time_words and self._word_timer.choose(options.language):
            return [self._aligner_admission, self._admission]
        return [self._admission]

    @asynccontextmanager
    async def _prepare(
        self,
        engine: Engine,
        options: TranscriptionOptions,
        file: BinaryIO,
        filename: str | None,
        earlier: TranscriptionResult | None = None,
    ) -> AsyncIterator[Transcription]:
        run = asyncio.get_running_loop().run_in_executor
        finished = EarlierRun(earlier or TranscriptionResult())
        if finished.language:
            options = options.model_copy(update={"language": finished.language})
        result = TranscriptionResult(options.language or None)
        finished.restore(result)
        result.known_speaker_names += options.known_speakers
        if options.prediction and not self.source.uses_predictions:
            result.warn(AudioWarning("unused_fields", _UNUSED_PREDICTION))
        plan = await asyncio.to_thread(self.source.plan, options)
        with closing(
            Recording(file, filename, self.limits, options, result, self.workers)
        ) as recording:
            await run(self._executor, recording.measure)
            channels, tokens = recording.channels, options.max_completion_tokens
            fitted = _within_memory(plan, channels, self._admissions(options)[0])
            recording.cut(fitted.one_pass_s, fitted.window_s)
            linker = await self._make_linker(engine, options, result, channels)
            task = RecordingTask(
                engine,
                options,
                plan,
                result,
                TokenBudget(max(0, tokens - result.completion_tokens))
                if tokens
                else None,
                recording.wanted_seconds,
                self._word_timer.time_words,
            )
            decode = await self.source.open(task)
            async with aclosing(
                Transcription(task, recording, decode, linker, finished, self._executor)
            ) as transcription:
                yield transcription

    async def _make_linker(
        self,
        engine: Engine,
        options: TranscriptionOptions,
        result: TranscriptionResult,
        channels: int,
    ) -> SpeakerLinker | None:
        ids = SpeakerIds(options.known_speakers, options.max_speakers, channels)
        if not (options.link_speakers or options.known_speakers):
            return None
        for segment in result.segments:
            if segment.speaker is not None:
                ids.claim(segment.speaker, segment.channel)
        count = get_metrics().linking_seconds.labels(engine.model_name).inc
        roster = Roster(self._voice_model, ids, count) if self._voice_model else None
        linker = SpeakerLinker(ids, roster, result.warn, self.source.names_speakers)
        run = asyncio.get_running_loop().run_in_executor
        for name, data in options.known_speakers.items():
            sample = await run(
                self._executor, decode_reference, name, data, self.limits
            )
            await linker.introduce(name, sample)
        return linker


def _within_memory(
    plan: WindowPlan, channels: int, admission: AudioAdmission
) -> WindowPlan:
    """Shorten the windows until one of each channel can be admitted."""
    one_pass_s = plan.one_pass_s * min(1, _FULL_PASS_CHANNELS / channels)
    window_s = plan.window_s
    if seconds := admission.max_seconds / channels:
        one_pass_s = min(one_pass_s, max(MIN_WINDOW_S, seconds))
        # Half is left for the audio that is read ahead, and for scaled copies.
        window_s = min(window_s, max(MIN_WINDOW_S, seconds / 2))
    return replace(plan, one_pass_s=one_pass_s, window_s=window_s)


def _report(
    engine: Engine,
    transcription: Transcription | None,
    outcome: str | None,
    elapsed_s: float,
) -> None:
    """Count and log how a transcription ended."""
    result = transcription.result if transcription else TranscriptionResult()
    outcome = outcome or (transcription.outcome if transcription else "abort")
    get_metrics().finished.labels(engine.model_name, outcome).inc()
    log = logger.info if outcome in ("stop", "refused") else logger.warning
    log(
        "Transcription %s: outcome=%s duration=%.1fs windows=%d elapsed=%.1fs "
        "warnings=%s",
        engine.request_id,
        outcome,
        result.duration,
        transcription.window_count if transcription else 0,
        elapsed_s,
        ",".join(dict.fromkeys(warning.code for warning in result.warnings)) or "none",
    )
