# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gets segments from a model that answers once it has heard a whole window."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from vllm.config import VllmConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TokensPrompt
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models._interfaces_drafts import SupportsDraftedTranscription
from vllm.model_executor.models.interfaces import SupportsTranscription
from vllm.model_executor.models.interfaces_segments import (
    SupportsSegmentTranscription,
    SupportsWindowedTranscription,
)
from vllm.v1.worker.gpu.spec_decode._prediction.config import uses_predictions

from .._prediction import read_prediction
from .._source import (
    Job,
    RecordingDecoder,
    SegmentSource,
    TranscriptionOptions,
    WindowEvent,
    WindowEvents,
    WindowPlan,
)
from ..metrics import get_metrics
from ..transcript.result import TranscriptionResult
from ..transcript.windows import Window
from ._drafts import DraftedModel, Drafter, Drafts
from .linking import SpeakerLinker
from .recovery import WindowTranscriber
from .references import reference_clip
from .roll_call import RollCall

# An hour that is cut at pauses has up to this many windows of five minutes.
_MAX_PARALLEL_WINDOWS = 14
# A roll call's answer has a segment every few seconds, so it takes this many times
# the tokens of ordinary speech.
_ROLL_CALL_DENSITY = 4


@dataclass(frozen=True)
class _PassDecoder(RecordingDecoder):
    windows: WindowTranscriber
    linker: SpeakerLinker | None

    def decode(self, window: Window) -> WindowEvents:
        return self.windows.transcribe(window)

    def name_speakers(
        self, events: AsyncIterator[WindowEvent], window: Window
    ) -> AsyncIterator[WindowEvent]:
        return self.linker.link(events, window) if self.linker else events


class PassSource(SegmentSource):
    def __init__(
        self, vllm_config: VllmConfig, engine_client: EngineClient | None = None
    ) -> None:
        self._vllm_config = vllm_config
        self._model_config = config = vllm_config.model_config
        model_cls = get_model_cls(config)
        self._model_cls = cast(type[SupportsSegmentTranscription], model_cls)
        self._stt_cls = cast(type[SupportsTranscription], model_cls)
        self._stt_config = self._stt_cls.get_speech_to_text_config(config, "transcribe")
        limits = self._model_cls.get_audio_limits(config)
        self._longest_audio_s = limits.max_duration_s
        self.windowed_cls: type[SupportsWindowedTranscription] | None = None
        self._answer_rate = 1.0
        if isinstance(model_cls, SupportsWindowedTranscription):
            self.windowed_cls = cast(type[SupportsWindowedTranscription], model_cls)
            self._answer_rate = model_cls.transcript_tokens_per_second
            limits = limits.for_windows()
        super().__init__(limits)
        self._drafts = None
        if isinstance(model_cls, SupportsDraftedTranscription) and uses_predictions(
            vllm_config.speculative_config
        ):
            drafted_cls = cast(type[DraftedModel], model_cls)
            self._drafts = Drafts(vllm_config, drafted_cls, self.parallel_windows)
            self._uses_predictions = True

    def make_prompt(
        self, audio: np.ndarray, options: TranscriptionOptions | None = None
    ) -> TokensPrompt:
        params = SpeechToTextParams(audio, self._stt_config, self._model_config)
        if options:
            params.language = options.language
            params.request_prompt = options.prompt
            params.hotwords = options.hotwords
            params.extra_args = options.sampling_params.extra_args
        return cast(TokensPrompt, self._stt_cls.get_generation_prompt(params))

    @cached_property
    def _audio_rate(self) -> float:
        """The tokens that a second of audio takes."""
        minute = self._stt_cls.get_num_audio_tokens(
            60, self._stt_config, self._model_config
        )
        return (minute or 0) / 60

    def _fitting_seconds(
        self, options: TranscriptionOptions | None, answer_rate: float
    ) -> float:
        """How much audio fits the context, if a second takes `answer_rate` tokens."""
        prompt = self.make_prompt(np.zeros(1, np.float32), options)
        text_tokens = len(prompt["prompt_token_ids"])
        context = self._model_config.max_model_len
        seconds = (context - text_tokens) / (self._audio_rate + answer_rate)
        if seconds < 1:
            raise VLLMValidationError(
                f"The prompt takes {text_tokens} tokens, which leaves too few of "
                f"{context} for the audio and its transcript. "
                "Shorten it, or raise --max-model-len.",
                parameter="prompt",
            )
        return min(seconds, self._longest_audio_s)

    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        return self._fitting_seconds(options, self._answer_rate)

    @cached_property
    def longest_roll_call_s(self) -> float:
        return self._fitting_seconds(None, _ROLL_CALL_DENSITY * self._answer_rate)

    def parallel_windows(self, window_s: float) -> int:
        """A recording leaves half of the engine's sequences to other requests. Its
        windows must also fit the KV cache together, or they would preempt each other.
        """
        config = self._vllm_config
        counts = [_MAX_PARALLEL_WINDOWS, config.scheduler_config.max_num_seqs // 2]
        if cache_tokens := config.cache_config.kv_cache_size_tokens:
            window_tokens = window_s * (self._audio_rate + self._answer_rate)
            counts.append(int(cache_tokens / window_tokens))
        return max(1, min(counts)) * config.parallel_config.data_parallel_size

    def _capacity(self) -> tuple[float, int]:
        config, parallel = self._vllm_config, self._vllm_config.parallel_config
        ranks = parallel.data_parallel_size / parallel._api_process_count
        tokens = config.cache_config.kv_cache_size_tokens or math.inf
        seconds = ranks * tokens / (self._audio_rate + self._answer_rate)
        return seconds, int(ranks * config.scheduler_config.max_num_seqs)

    def plan(self, options: TranscriptionOptions) -> WindowPlan:
        if self.windowed_cls:
            return super().plan(options)
        for name, asked in (
            ("window_seconds", options.window_seconds),
            ("known_speaker_names", options.known_speakers),
            ("multichannel", options.multichannel),
            ("max_speakers", options.max_speakers),
        ):
            if asked:
                message = f"This model does not take {name}."
                raise VLLMValidationError(message, parameter=name)
        # This refuses a prompt that fills the context.
        self.longest_pass_s(options)
        return WindowPlan(self._longest_audio_s, self._longest_audio_s, 1)

    async def open(self, job: Job) -> RecordingDecoder:
        params = job.options.sampling_params
        label = getattr(self._model_cls, "speaker_label", None)
        if label and job.options.link_speakers and (most := job.options.max_speakers):
            # Where the model would name a further speaker, it takes its next choice.
            params = copy(params)
            further = map(label.format, range(most, most + 10))
            params.bad_words = [*(params.bad_words or ()), *further]
        windows = WindowTranscriber(
            job.engine,
            self._model_cls,
            partial(self.make_prompt, options=job.options),
            params,
            job.plan.window_s,
            job.result,
            job.budget,
            get_metrics().loop_retries.labels(job.engine.model_name).inc,
            asyncio.Semaphore(job.plan.parallel_windows),
        )
        drafted = replace(windows, _drafter=await self._make_drafter(job))
        return _PassDecoder(drafted, await self._make_linker(job, windows))

    async def _make_drafter(self, job: Job) -> Drafter | None:
        if not self._drafts:
            return None
        given = None
        if prediction := job.options.prediction:
            given = await asyncio.to_thread(read_prediction, prediction)
        return Drafter(self._drafts, job, given)

    async def _make_linker(
        self, job: Job, windows: WindowTranscriber
    ) -> SpeakerLinker | None:
        if not (self.windowed_cls and job.options.link_speakers):
            return None
        roll_call = RollCall(
            job.engine,
            self.windowed_cls,
            self.make_prompt,
            self.limits.sample_rate,
            self.longest_roll_call_s,
            get_metrics().linking_seconds.labels(job.engine.model_name).inc,
        )
        # What the references take and lose is no part of the transcript.
        windows = replace(windows, result=TranscriptionResult(), budget=None)
        tasks = [
            asyncio.create_task(reference_clip(*item, windows, roll_call.max_clip_s))
            for item in job.references.items()
        ]
        with ExitStack() as exit_stack:
            for task in tasks:
                exit_stack.callback(task.cancel)
            clips = await asyncio.gather(*tasks)
        return SpeakerLinker(
            roll_call, dict(zip(job.references, clips)), job.speaker_ids
        )
