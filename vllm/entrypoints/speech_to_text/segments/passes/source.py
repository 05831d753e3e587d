# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gets segments from a model that answers once it has heard a whole window."""

import asyncio
import math
from copy import copy
from dataclasses import replace
from functools import partial

from vllm.config import VllmConfig
from vllm.v1.worker.gpu.spec_decode.prediction.config import uses_predictions

from ..decoding.metrics import get_metrics
from ..decoding.options import TranscriptionOptions
from ..decoding.source import (
    Decode,
    RecordingTask,
    SegmentSource,
)
from .adapter import PassAdapter
from .drafts import Drafter, DraftingAdapter, Drafts
from .prediction import read_prediction
from .recovery import WindowDecoder
from .untimed import UntimedDecoder

# An hour that is cut at pauses has up to this many windows of five minutes.
_MAX_PARALLEL_WINDOWS = 14


class PassSource(SegmentSource):
    def __init__(self, vllm_config: VllmConfig, adapter: PassAdapter) -> None:
        super().__init__(adapter.limits.for_windows())
        self.stock_formats = adapter.stock_formats
        self.stock_takes_hotwords = adapter.stock_takes_hotwords
        self.names_speakers = adapter.names_speakers
        self._vllm_config = vllm_config
        self._adapter = adapter
        self._drafts = None
        if isinstance(adapter, DraftingAdapter) and uses_predictions(
            vllm_config.speculative_config
        ):
            self._drafts = Drafts(vllm_config, adapter, self.parallel_windows)
            self.uses_predictions = True

    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        if options:
            self._adapter.check_context(options)
        return self._adapter.longest_pass_s(options)

    def default_window_s(self, one_pass_s: float) -> float:
        if self._adapter.fills_passes:
            return one_pass_s
        return super().default_window_s(one_pass_s)

    def parallel_windows(self, window_s: float) -> int:
        """A recording leaves half of the engine's sequences to other requests. Its
        windows must also fit the KV cache together, or they would preempt each other.
        """
        config = self._vllm_config
        counts = [_MAX_PARALLEL_WINDOWS, config.scheduler_config.max_num_seqs // 2]
        if cache_tokens := config.cache_config.kv_cache_size_tokens:
            window_tokens = window_s * self._adapter.context_per_second
            counts.append(int(cache_tokens / window_tokens))
        return max(1, min(counts)) * config.parallel_config.data_parallel_size

    def capacity(self) -> tuple[float, int]:
        config, parallel = self._vllm_config, self._vllm_config.parallel_config
        ranks = parallel.data_parallel_size / parallel._api_process_count
        tokens = config.cache_config.kv_cache_size_tokens or math.inf
        seconds = ranks * tokens / self._adapter.context_per_second
        return seconds, int(ranks * config.scheduler_config.max_num_seqs)

    async def open(self, task: RecordingTask) -> Decode:
        params = task.options.sampling_params
        label = self._adapter.speaker_label
        if label and task.options.link_speakers and (most := task.options.max_speakers):
            # Where the model would name a further speaker, it takes its next choice.
            params = copy(params)
            further = map(label.format, range(most, most + 10))
            params.bad_words = [*(params.bad_words or ()), *further]
        windows = WindowDecoder(
            task.engine,
            self._adapter,
            partial(self._adapter.make_prompt, options=task.options),
            params,
            task.plan.window_s,
            task.result,
            task.budget,
            get_metrics().loop_retries.labels(task.engine.model_name).inc,
            asyncio.Semaphore(task.plan.parallel_windows),
        )
        if not self._adapter.writes_times:
            windows = UntimedDecoder(**vars(windows), task=task)
        return replace(windows, drafter=await self._make_drafter(task)).transcribe

    async def _make_drafter(self, task: RecordingTask) -> Drafter | None:
        if not self._drafts:
            return None
        given = None
        if prediction := task.options.prediction:
            given = await asyncio.to_thread(read_prediction, prediction)
        return Drafter(self._drafts, task, given)
