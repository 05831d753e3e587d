# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Times a segment's words, by an aligner that the operator names or by estimate."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from pydantic import BaseModel, TypeAdapter

from ..audio.windows import Window
from ..transcript.aligner import CtcAligner
from ..transcript.language import language_code, language_tag
from ..transcript.scores import with_probabilities
from ..transcript.segment import Segment, TimedWord
from ..transcript.word_times import estimate_word_times

_ANY_LANGUAGE = "*"


class _Choice(BaseModel, extra="forbid"):
    model: str
    adapter: str | None = None


def _read_setting(setting: str) -> dict[str, _Choice]:
    if not setting.lstrip().startswith("{"):
        return {_ANY_LANGUAGE: _Choice(model=setting)} if setting else {}
    try:
        choices = TypeAdapter(dict[str, str | _Choice]).validate_json(setting)
    except ValueError as error:
        raise ValueError(
            "VLLM_TRANSCRIPTION_ALIGNER must be a model, or JSON such as "
            f'{{"en": MODEL, "de": {{"model": MODEL, "adapter": "deu"}}}}. {error}'
        ) from None
    return {
        language_tag(language): _Choice(model=choice)
        if isinstance(choice, str)
        else choice
        for language, choice in choices.items()
    }


class WordTimer:
    def __init__(self, setting: str, device: str) -> None:
        """The arguments are `VLLM_TRANSCRIPTION_ALIGNER` and its `_DEVICE`."""
        choices = _read_setting(setting)
        try:
            if choices:
                torch.zeros(1, device=device).cpu()
        except (AssertionError, ImportError, RuntimeError) as error:
            raise ValueError(
                f"VLLM_TRANSCRIPTION_ALIGNER_DEVICE={device} cannot be used: {error}"
            ) from error
        load = cache(partial(CtcAligner, device=device))
        self._aligners = {
            language: load(c.model).with_adapter(c.adapter)
            if c.adapter
            else load(c.model)
            for language, c in choices.items()
        }
        # One step at a time bounds the memory, and leaves the decoders' threads free.
        self._thread = ThreadPoolExecutor(1, "stt-aligner")

    def shutdown(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def choose(self, language: str | None) -> CtcAligner | None:
        """For `pt-BR` that is the aligner of `pt-BR`, else of `pt`, else of `*`."""
        names = (language_tag(language), language_code(language), _ANY_LANGUAGE)
        return next(filter(None, map(self._aligners.get, names)), None)

    async def time_words(
        self, segment: Segment, window: Window, language: str | None
    ) -> Segment:
        audio = window.between(segment.start, segment.end).audio
        rate = window.sample_rate
        if aligner := self.choose(language):
            words = await self.align(aligner, segment, audio, rate)
        else:
            words = await asyncio.to_thread(estimate_word_times, segment, audio, rate)
        return replace(segment, words=with_probabilities(words, segment.tokens))

    async def align(
        self, aligner: CtcAligner, segment: Segment, audio: np.ndarray, sample_rate: int
    ) -> tuple[TimedWord, ...]:
        """Each step queues anew, so requests take turns and a cancelled one stops."""
        loop = asyncio.get_running_loop()
        steps = aligner.align_in_steps(segment, audio, sample_rate)
        while (words := await loop.run_in_executor(self._thread, next, steps)) is None:
            pass
        return words
