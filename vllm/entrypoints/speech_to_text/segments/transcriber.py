# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What all transcriptions of one engine share: limits, threads and the aligner."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from vllm import envs
from vllm.config import VllmConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TokensPrompt
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces import SupportsTranscription
from vllm.model_executor.models.interfaces_live import SupportsLiveTranscription
from vllm.model_executor.models.interfaces_segments import (
    Segment,
    SupportsSegmentTranscription,
    SupportsWindowedTranscription,
)
from vllm.sampling_params import SamplingParams

from .admission import AudioAdmission
from .live import LiveTranscriber
from .transcript.aligner import CtcAligner
from .transcript.windows import Window
from .transcript.word_times import estimate_word_times

_T = TypeVar("_T")

MIN_WINDOW_S = 5
_WINDOW_S = 300
# A default window takes this much of a pass, which leaves room for dense speech.
_WINDOW_SHARE = 0.5
# An hour that is cut at pauses has up to this many windows of five minutes.
_MAX_PARALLEL_WINDOWS = 14
# A roll call's answer has a segment every few seconds.
_ROLL_CALL_TOKENS_PER_SECOND = 20


@dataclass(frozen=True)
class TranscriptionOptions:
    """What is asked of one transcription, whichever way it is asked."""

    sampling_params: SamplingParams
    """Its `max_tokens` bounds the whole transcript, unless it is `None`."""
    prompt: str = ""
    hotwords: str = ""
    language: str | None = None
    window_seconds: float | None = None
    known_speakers: dict[str, bytes] = field(default_factory=dict)
    """A short audio file for each name."""
    multichannel: bool = False
    audio_track: int | None = None
    link_speakers: bool = True
    """Off where the answer shows no speakers."""
    time_words: bool = False


@dataclass(frozen=True)
class WindowPlan:
    one_pass_s: float
    """A recording of up to this length is not cut."""
    window_s: float
    parallel_windows: int


class Transcriber:
    def __init__(
        self,
        vllm_config: VllmConfig,
        executor: ThreadPoolExecutor | None = None,
        engine_client: EngineClient | None = None,
    ) -> None:
        """`executor` decodes the audio. `engine_client` is a server's."""
        self._vllm_config = vllm_config
        self.model_config = config = vllm_config.model_config
        model_cls = get_model_cls(config)
        self.model_cls = cast(type[SupportsSegmentTranscription], model_cls)
        self._stt_cls = cast(type[SupportsTranscription], model_cls)
        self._stt_config = self._stt_cls.get_speech_to_text_config(config, "transcribe")
        self.no_space_languages = self._stt_cls.no_space_languages
        self.windowed_cls = (
            cast(type[SupportsWindowedTranscription], model_cls)
            if isinstance(model_cls, SupportsWindowedTranscription)
            else None
        )
        self.live: LiveTranscriber | None = None
        if isinstance(model_cls, SupportsLiveTranscription):
            self.live = (
                LiveTranscriber.of(engine_client)
                if engine_client
                else LiveTranscriber(vllm_config)
            )
        limits = self.model_cls.get_audio_limits(config)
        self._longest_audio_s = limits.max_duration_s
        self.limits = limits.for_windows() if self.windowed_cls or self.live else limits
        self.admission = AudioAdmission(envs.VLLM_MAX_AUDIO_INFLIGHT_S)
        self._executor = executor

        self._default_window_s = envs.VLLM_TRANSCRIPTION_WINDOW_S
        if not (self._default_window_s == 0 or self._default_window_s >= MIN_WINDOW_S):
            raise ValueError(
                f"VLLM_TRANSCRIPTION_WINDOW_S must be 0, or at least {MIN_WINDOW_S}."
            )
        name = envs.VLLM_TRANSCRIPTION_ALIGNER
        self._aligner = CtcAligner(name) if name else None
        # One segment at a time bounds its memory, and leaves the decoders free.
        self._aligner_thread = ThreadPoolExecutor(1, "stt-aligner")

    def shutdown(self) -> None:
        self._aligner_thread.shutdown(wait=False, cancel_futures=True)

    async def run_decoder(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    async def time_words(self, segment: Segment, window: Window) -> Segment:
        audio = window.between(segment.start, segment.end).audio
        words = await asyncio.get_running_loop().run_in_executor(
            self._aligner_thread if self._aligner else None,
            self._aligner.align if self._aligner else estimate_word_times,
            segment,
            audio,
            window.sample_rate,
        )
        return replace(segment, words=words)

    def make_prompt(
        self, audio: np.ndarray, options: TranscriptionOptions | None = None
    ) -> TokensPrompt:
        params = SpeechToTextParams(audio, self._stt_config, self.model_config)
        if options:
            params.language = options.language
            params.request_prompt = options.prompt
            params.hotwords = options.hotwords
            params.extra_args = options.sampling_params.extra_args
        return cast(TokensPrompt, self._stt_cls.get_generation_prompt(params))

    def _audio_tokens_per_second(self) -> float:
        minute = self._stt_cls.get_num_audio_tokens(
            60, self._stt_config, self.model_config
        )
        return (minute or 0) / 60

    def _longest_pass_s(
        self, options: TranscriptionOptions | None, answer_tokens_per_second: float
    ) -> float:
        prompt = self.make_prompt(np.zeros(1, np.float32), options)
        text_tokens = len(prompt["prompt_token_ids"])
        room = self.model_config.max_model_len - text_tokens
        seconds = room / (self._audio_tokens_per_second() + answer_tokens_per_second)
        if seconds < 1:
            raise VLLMValidationError(
                f"The prompt takes {text_tokens} tokens, which leaves too few of "
                f"{self.model_config.max_model_len} for the audio and its transcript. "
                "Shorten it, or raise --max-model-len.",
                parameter="prompt",
            )
        return min(seconds, self._longest_audio_s)

    def longest_plain_pass_s(self) -> float:
        """The longest recording that fits one pass, given no prompt or hotwords."""
        if self.live:
            return self.live.format.context_seconds
        model = self.windowed_cls
        return self._longest_pass_s(
            None, model.transcript_tokens_per_second if model else 1
        )

    @cached_property
    def longest_roll_call_s(self) -> float:
        return self._longest_pass_s(None, _ROLL_CALL_TOKENS_PER_SECOND)

    def _parallel_windows(self, window_tokens: float) -> int:
        """Leaves half of the sequences to others, and preempts none of its own."""
        config = self._vllm_config
        counts = [_MAX_PARALLEL_WINDOWS, config.scheduler_config.max_num_seqs // 2]
        if cache_tokens := config.cache_config.kv_cache_size_tokens:
            counts.append(int(cache_tokens / window_tokens))
        return max(1, min(counts)) * config.parallel_config.data_parallel_size

    def plan(self, options: TranscriptionOptions) -> WindowPlan:
        """How a recording will be cut. Refuses a prompt that cannot be served."""
        if self.live:
            # Each window goes on from the last, so they cannot run side by side.
            one_pass_s = self.longest_plain_pass_s()
            return WindowPlan(*self._choose_lengths(options, one_pass_s), 1)
        if not self.windowed_cls:
            for name, asked in (
                ("window_seconds", options.window_seconds),
                ("known_speaker_names", options.known_speakers),
                ("multichannel", options.multichannel),
            ):
                if asked:
                    message = f"This model does not take {name}."
                    raise VLLMValidationError(message, parameter=name)
            self._longest_pass_s(options, 1)
            return WindowPlan(self._longest_audio_s, self._longest_audio_s, 1)

        answer_rate = self.windowed_cls.transcript_tokens_per_second
        one_pass_s, window_s = self._choose_lengths(
            options, self._longest_pass_s(options, answer_rate)
        )
        window_tokens = window_s * (self._audio_tokens_per_second() + answer_rate)
        return WindowPlan(one_pass_s, window_s, self._parallel_windows(window_tokens))

    def _choose_lengths(
        self, options: TranscriptionOptions, one_pass_s: float
    ) -> tuple[float, float]:
        """The longest recording that is not cut, and the length of a window."""
        if (options.window_seconds or 0) > one_pass_s:
            raise VLLMValidationError(
                f"window_seconds is {options.window_seconds:g}, and this server "
                f"takes {math.floor(one_pass_s)} s in one pass.",
                parameter="window_seconds",
            )
        if asked_s := options.window_seconds or self._default_window_s:
            window_s = min(asked_s, one_pass_s)
            return window_s, window_s
        return one_pass_s, min(_WINDOW_S, _WINDOW_SHARE * one_pass_s)
