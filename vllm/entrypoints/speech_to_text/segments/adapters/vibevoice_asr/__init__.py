# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR, which writes up to an hour's segments as JSON in one pass."""

from collections.abc import Sequence
from typing import cast

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.inputs import PromptType, TokensPrompt
from vllm.transformers_utils.processors.vibevoice_asr import LongestRecording

from ...passes.drafts import DraftingAdapter, WindowPrompt
from ...passes.source import PassSource
from ...transcript.segment import Segment
from . import answer
from .drafts import PromptCutter
from .parser import VibeVoiceAsrSegmentParser

ARCHITECTURE = "VibeVoiceAsrForConditionalGeneration"


class VibeVoiceAsrAdapter(DraftingAdapter):
    # Published answers have 320 to 640 tokens a minute, and 410 for AMI's meetings.
    tokens_per_second = 410 / 60
    dense_tokens_per_second = 640 / 60
    speaker_label = ',"Speaker":{}'

    @property
    def longest_audio_s(self) -> float:
        return LongestRecording.of(self.config).seconds

    @property
    def stock_formats(self) -> list[str]:
        """None, because vLLM's own handler would not recover from a loop."""
        return []

    def make_parser(self, seconds: float) -> VibeVoiceAsrSegmentParser:
        return VibeVoiceAsrSegmentParser(seconds)

    def open_answer(self, segment: Segment) -> str:
        return answer.write_into_text(segment)

    def write_answer(self, segments: Sequence[Segment]) -> str:
        return answer.write_answer(segments)

    def cut_prompt(
        self, prompt: PromptType, cuts: Sequence[float]
    ) -> tuple[PromptType, list[WindowPrompt]]:
        return PromptCutter(cast(TokensPrompt, prompt), self.config).cut(cuts)


def make_source(config: VllmConfig, client: EngineClient | None) -> PassSource:
    return PassSource(config, VibeVoiceAsrAdapter(config.model_config))
