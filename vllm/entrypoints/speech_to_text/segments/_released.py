# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Members of `Transcriber` that were released, and that now live in its source."""

from functools import cached_property

import numpy as np

from vllm.config import VllmConfig
from vllm.inputs import TokensPrompt
from vllm.model_executor.models.interfaces_segments import SupportsWindowedTranscription

from ._source import SegmentSource, TranscriptionOptions
from .live import LiveTranscriber
from .passes._source import PassSource


class ReleasedMembers:
    _vllm_config: VllmConfig
    _source: SegmentSource

    @cached_property
    def _passes(self) -> PassSource:
        return PassSource(self._vllm_config)

    @cached_property
    def live(self) -> LiveTranscriber | None:
        return getattr(self._source, "live", None)

    @cached_property
    def windowed_cls(self) -> type[SupportsWindowedTranscription] | None:
        return self._passes.windowed_cls

    @cached_property
    def longest_roll_call_s(self) -> float:
        return self._passes.longest_roll_call_s

    def make_prompt(
        self, audio: np.ndarray, options: TranscriptionOptions | None = None
    ) -> TokensPrompt:
        return self._passes.make_prompt(audio, options)
