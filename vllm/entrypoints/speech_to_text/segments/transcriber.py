# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What all transcriptions of one engine share: limits, threads and the aligner."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar, cast

from vllm import envs
from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces import SupportsTranscription
from vllm.model_executor.models.interfaces_segments import Segment

from ._aligners import Aligners
from ._released import ReleasedMembers
from ._selection import find_source
from ._source import MIN_WINDOW_S, TranscriptionOptions, WindowPlan
from .admission import AudioAdmission
from .transcript._scores import with_probabilities
from .transcript.windows import Window
from .transcript.word_times import estimate_word_times

_T = TypeVar("_T")

# More channels than these share the memory of their one pass.
_FULL_PASS_CHANNELS = 2


class Transcriber(ReleasedMembers):
    def __init__(
        self,
        vllm_config: VllmConfig,
        executor: ThreadPoolExecutor | None = None,
        engine_client: EngineClient | None = None,
    ) -> None:
        """`executor` decodes the audio. `engine_client` is a server's."""
        self._vllm_config = vllm_config
        self.model_config = config = vllm_config.model_config
        if (make_source := find_source(config)) is None:
            raise ValueError(f"{config.model} does not transcribe in segments.")
        self._source = make_source(vllm_config, engine_client)
        self.model_cls = cast(type[SupportsTranscription], get_model_cls(config))
        self.no_space_languages = self.model_cls.no_space_languages
        self.limits = self._source.limits
        self.admission = AudioAdmission(envs.VLLM_MAX_AUDIO_INFLIGHT_S)
        self._executor = executor
        self._aligners = Aligners(
            envs.VLLM_TRANSCRIPTION_ALIGNER or "",
            envs.VLLM_TRANSCRIPTION_ALIGNER_DEVICE,
        )
        # Audio stays in memory until it is aligned, which can take long. Such audio
        # waits in a line of its own, so that half of the room is left to the rest.
        self._aligner_admission = AudioAdmission(envs.VLLM_MAX_AUDIO_INFLIGHT_S / 2)

    def shutdown(self) -> None:
        self._aligners.shutdown()

    async def run_decoder(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    def _admissions(self, options: TranscriptionOptions) -> list[AudioAdmission]:
        """The lines in which a request's audio waits, the narrowest first."""
        if options.time_words and self._aligners.choose(options.language):
            return [self._aligner_admission, self.admission]
        return [self.admission]

    async def time_words(
        self, segment: Segment, window: Window, language: str | None = None
    ) -> Segment:
        audio, rate = (
            window.between(segment.start, segment.end).audio,
            window.sample_rate,
        )
        if aligner := self._aligners.choose(language):
            words = await self._aligners.align(aligner, segment, audio, rate)
        else:
            words = await asyncio.to_thread(estimate_word_times, segment, audio, rate)
        return replace(segment, words=with_probabilities(words, segment.tokens))

    def longest_plain_pass_s(self) -> float:
        """The longest recording that fits one pass, given no prompt or hotwords."""
        seconds = self._source.longest_pass_s()
        plan = WindowPlan(seconds, seconds, 1)
        return self._within_memory(plan, 1, self.admission).one_pass_s

    def plan(self, options: TranscriptionOptions) -> WindowPlan:
        """How a recording will be cut. Refuses a prompt that cannot be served."""
        return self._source.plan(options)

    def _within_memory(
        self, plan: WindowPlan, channels: int, admission: AudioAdmission
    ) -> WindowPlan:
        """Shorten the windows until one of each channel can be admitted."""
        one_pass_s = plan.one_pass_s * min(1, _FULL_PASS_CHANNELS / channels)
        window_s = plan.window_s
        if self.limits.windowed and (seconds := admission._max_seconds / channels):
            one_pass_s = min(one_pass_s, max(MIN_WINDOW_S, seconds))
            # Half is left for the audio that is read ahead, and for scaled copies.
            window_s = min(window_s, max(MIN_WINDOW_S, seconds / 2))
        return replace(plan, one_pass_s=one_pass_s, window_s=window_s)
