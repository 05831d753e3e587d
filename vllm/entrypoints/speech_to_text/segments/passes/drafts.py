# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives a pass its draft: the request's prediction, or else the transcript of the same
audio in windows. The engine verifies a draft, so it changes only the speed."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from prometheus_client import Counter

from vllm.config import VllmConfig
from vllm.entrypoints.openai.chat_completion.prediction import (
    MAX_PREDICTION_CHARACTERS,
    encode_prediction,
)
from vllm.inputs import PromptType
from vllm.logger import init_logger
from vllm.sampling_params import RequestOutputKind
from vllm.v1.spec_decode.dynamic.utils import build_dynamic_sd_schedule_lookup

from ..audio.windows import Window, find_pause
from ..decoding.answer import Answer
from ..decoding.loops import ENGINE_DETECTION
from ..decoding.source import RecordingTask
from ..transcript.segment import (
    Segment,
)
from .adapter import PassAdapter
from .prediction import Draft

logger = init_logger(__name__)

# Each window's prompt and each cut cost time, so windows are at least this long.
_SHORTEST_WINDOW_S = 15
# With fewer windows, the second prefill would take about as long as they save.
_FEWEST_WINDOWS = 4
# A window may take this many times the tokens of ordinary speech.
_TOKEN_MARGIN = 3


class WindowPrompt(NamedTuple):
    start: float
    end: float
    prompt: PromptType


class DraftingAdapter(PassAdapter):
    """The adapter of a model whose passes can be given a draft."""

    @abstractmethod
    def write_answer(self, segments: Sequence[Segment]) -> str:
        """The model's answer, if it were to give these segments."""

    @abstractmethod
    def cut_prompt(
        self, prompt: PromptType, cuts: Sequence[float]
    ) -> tuple[PromptType, list[WindowPrompt]]:
        """A prompt that means the same, and one for each window between the cuts.

        They share their multimodal items, so that the audio is encoded only once.
        A cut, given in seconds, may move a little.
        """


@cache
def _drafted_seconds() -> Counter:
    """Made on first use: the engine drops earlier `vllm:` metrics as it starts."""
    documentation = "Seconds of audio decoded in windows, as the draft of one pass."
    return Counter("vllm:transcription_drafted_seconds", documentation, ["model_name"])


def _find_cuts(window: Window, count: int) -> list[float]:
    """The seconds at which pauses divide the audio into `count` about equal parts."""
    rate, cuts = window.sample_rate, [0]
    for index in range(1, count):
        room = len(window.audio) * index // count - cuts[-1]
        cuts.append(cuts[-1] + find_pause(window.audio[cuts[-1] :], rate, room))
    return [cut / rate for cut in cuts[1:]]


def _moved(segment: Segment, seconds: float) -> Segment:
    start = max(0.0, segment.start + seconds)
    return replace(segment, start=start, end=segment.end + seconds)


class Drafts:
    """What the recordings of one engine share."""

    def __init__(
        self,
        config: VllmConfig,
        adapter: DraftingAdapter,
        parallel_windows: Callable[[float], int],
    ) -> None:
        self.model_config, self.adapter = config.model_config, adapter
        self._parallel_windows = parallel_windows
        assert (spec := config.speculative_config) is not None
        widths = build_dynamic_sd_schedule_lookup(
            spec.num_speculative_tokens_per_batch_size,
            config.scheduler_config.max_num_seqs,
            spec.num_speculative_tokens,
        )
        # In a larger batch, a step verifies too little of a draft to repay its cost.
        batch = sum(width >= spec.num_speculative_tokens // 2 for width in widths[1:])
        self._most_requests = batch * config.parallel_config.data_parallel_size
        # The recordings that are being drafted, and their windows in the engine.
        self.recordings = self.windows = 0

    def count_windows(self, task: RecordingTask, window: Window) -> int:
        """In how many windows to draft a pass. It is 0 if that would gain nothing."""
        count = min(
            int(window.duration / _SHORTEST_WINDOW_S),
            self._parallel_windows(_SHORTEST_WINDOW_S),
        )
        # A recording's windows will soon give way to one pass, so they count as one.
        load = task.engine.count_requests() - self.windows + self.recordings
        tokens = window.duration * self.adapter.tokens_per_second
        is_worth_it = (
            count >= _FEWEST_WINDOWS
            and load < self._most_requests
            # A recording that is cut into windows has them side by side already.
            and window.duration > task.seconds / 2
            and (task.options.max_completion_tokens or tokens) > tokens / 2
        )
        return count if is_worth_it else 0


@dataclass
class Drafter:
    """Drafts the passes of one recording."""

    shared: Drafts
    task: RecordingTask
    given: Draft | None
    _made: dict[int | None, Draft] = field(default_factory=dict)
    """Each channel's own draft, which the passes after a failed one use too."""

    async def prepare(
        self, window: Window, prompt: PromptType
    ) -> tuple[PromptType, list[int] | None]:
        """The prompt to use for a pass, and the tokens of its draft."""
        draft = self.given or self._made.get(window.channel)
        if not draft and (count := self.shared.count_windows(self.task, window)):
            prompt, draft = await self._draft(window, prompt, count)
            self._made[window.channel] = draft
        if not draft:
            return prompt, None
        text = await asyncio.to_thread(self._write, draft, window)
        ids = await encode_prediction(text, self.task.engine.tokenizer)
        return prompt, ids[: self.shared.model_config.max_model_len]

    def _write(self, draft: Draft, window: Window) -> str:
        segments = [
            _moved(s, -window.start)
            for s in draft.segments
            if s.end > window.start and s.start < window.end
            if None in (s.channel, window.channel) or s.channel == window.channel
        ]
        if draft.is_text:
            return " ".join(s.text for s in segments)[:MAX_PREDICTION_CHARACTERS]
        return self.shared.adapter.write_answer(segments)[:MAX_PREDICTION_CHARACTERS]

    async def _draft(
        self, window: Window, prompt: PromptType, count: int
    ) -> tuple[PromptType, Draft]:
        shared = self.shared
        shared.recordings += 1
        try:
            cuts = await asyncio.to_thread(_find_cuts, window, count)
            prompt, parts = await asyncio.to_thread(
                shared.adapter.cut_prompt, prompt, cuts
            )
            answers = await asyncio.gather(*map(self._decode, parts))
        finally:
            shared.recordings -= 1
        _drafted_seconds().labels(self.task.engine.model_name).inc(window.duration)
        segments = [
            _moved(segment, window.start + part.start)
            for part, answer in zip(parts, answers)
            for segment in answer
        ]
        return prompt, Draft(segments)

    async def _decode(self, part: WindowPrompt) -> list[Segment]:
        """One try at a window. If it loops or fails, what came before still counts."""
        adapter, seconds = self.shared.adapter, part.end - part.start
        params = copy(self.task.options.sampling_params)
        params.max_tokens = int(_TOKEN_MARGIN * adapter.tokens_per_second * seconds)
        params.min_tokens, params.logprobs = 0, None
        params.output_kind = RequestOutputKind.DELTA
        params.repetition_detection = ENGINE_DETECTION
        transcript = Answer(partial(adapter.make_parser, seconds))
        outputs = self.task.engine.generate(part.prompt, [], params)
        is_counted = False
        try:
            async with aclosing(outputs):
                async for result in outputs:
                    self.shared.windows += not is_counted
                    is_counted = True
                    transcript.feed(result.outputs[0].text)
                    if transcript.looping or transcript.ended:
                        break
        except Exception as error:
            # If the cause lasts, the pass itself will tell the client.
            request_id = self.task.engine.request_id
            logger.warning("A draft window of %s failed: %r", request_id, error)
        finally:
            self.shared.windows -= is_counted
        transcript.finish(transcript.looping)
        return transcript.segments
