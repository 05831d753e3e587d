# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The released way to play a file's windows through live sessions."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from vllm.model_executor.models.interfaces_segments import Segment
from vllm.sampling_params import SamplingParams

from .._budget import TokenBudget
from .._engine import Engine
from .._source import Job, PassEnd, TranscriptionOptions, WindowPlan
from .._speakers import SpeakerIds
from ..transcript import TextDelta
from ..transcript.result import TranscriptionResult
from ..transcript.windows import Window
from ._source import LiveDecoder
from .transcriber import LiveTranscriber


class LiveFileTranscriber(LiveDecoder):
    def __init__(
        self,
        live: LiveTranscriber,
        engine: Engine,
        params: SamplingParams,
        context: tuple[str, str],
        result: TranscriptionResult,
    ) -> None:
        """`context` is the prompt and the hotwords. Refuses them if too long."""
        options = TranscriptionOptions(params, *context)
        plan = WindowPlan(live.format.context_seconds, live.format.context_seconds, 1)
        self._known_names: list[str] = []
        budget = TokenBudget(params.max_tokens) if params.max_tokens else None
        super().__init__(
            live,
            Job(
                engine, options, plan, result, budget, {}, SpeakerIds(self._known_names)
            ),
        )

    async def introduce(self, references: Mapping[str, Window]) -> None:
        self._known_names += references
        await super().introduce(references)

    async def transcribe(
        self, window: Window, skip_silence: bool = False
    ) -> AsyncGenerator[TextDelta | Segment, None]:
        if skip_silence and window.is_silent:
            return
        async with aclosing(self.decode(window)) as events:
            async for event in self.name_speakers(events, window):
                if not isinstance(event, PassEnd):
                    yield event
