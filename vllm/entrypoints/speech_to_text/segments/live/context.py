# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the model has in its context, and when that is rebuilt."""

import asyncio
import math
from dataclasses import dataclass

import msgspec
import numpy as np

from vllm.config import ModelConfig
from vllm.exceptions import MaxQueuedTokensError, QueueOverflowError
from vllm.inputs import TokensPrompt
from vllm.model_executor.models.interfaces_live import LiveFormat
from vllm.sampling_params import RequestOutputKind, SamplingParams

from ..decoding.engine import FULL_QUEUE_WAIT_S, Engine
from .history import HeardWindow, History
from .stream import EngineStream, ResubmittedStream

_HEADER_TOKENS = 512
_MIN_PROMPT_WINDOWS = 8


@dataclass(frozen=True)
class ContextLimits:
    windows: int
    tokens: int
    step_tokens: int
    """The most that one window can add."""
    prompt_windows: int
    """How many windows one prompt may have."""

    @classmethod
    def of(cls, format: LiveFormat, config: ModelConfig) -> "ContextLimits":
        seconds = format.context_seconds
        windows = math.ceil(seconds * format.sample_rate / format.hop_samples)
        # A separator comes before the window, and a stop token after its text.
        step = format.window_tokens + format.max_text_tokens + 2
        if config.max_model_len < 2 * step:
            raise ValueError(f"--max-model-len must be at least {2 * step}.")
        text = math.ceil(seconds * format.text_tokens_per_second)
        tokens = _HEADER_TOKENS + windows * (format.window_tokens + 1) + text + step
        items = config.get_multimodal_config().get_limit_per_prompt("audio")
        if items < min(windows, _MIN_PROMPT_WINDOWS):
            raise ValueError(
                f"--limit-mm-per-prompt must allow {_MIN_PROMPT_WINDOWS} audio items: "
                "a session's context is rebuilt from several windows at once."
            )
        return cls(windows, min(tokens, config.max_model_len), step, items)

    @property
    def header_tokens(self) -> int:
        return (self.tokens - self.step_tokens) // 2


class LiveContext:
    """Sends windows to the engine, and keeps the request within its limits."""

    def __init__(
        self, engine: Engine, format: LiveFormat, limits: ContextLimits
    ) -> None:
        self.header = format.get_header("", "")
        self.history = History()
        self.rank = 0
        self.speaker = 0
        """Who the next window's text goes on from."""
        self.unfinished: list[int] = []
        """The last tokens, if they are part of a character or a speaker's label."""
        self.prompt_tokens = self.completion_tokens = 0
        self._scores: list[tuple[int, float]] = []
        """The last window's tokens and their logprobs, if those were asked for."""
        self._engine = engine
        self._format = format
        self._limits = limits
        self._stream: EngineStream | None = None
        self._stream_header = self.header
        self._windows = 0

    async def decode(self, audio: np.ndarray, params: SamplingParams) -> list[int]:
        """Append a window, and return the tokens of its text."""
        format, limits = self._format, self._limits
        params, cap = params.clone(), format.max_text_tokens
        # The engine drops the last token of an answer, which at the cap is this one.
        params.max_tokens = min(params.max_tokens or cap, cap) + 1
        params.stop_token_ids = [*format.stop_token_ids, *(params.stop_token_ids or ())]
        params.ignore_eos, params.detokenize = True, False
        params.output_kind = RequestOutputKind.DELTA
        # Only whole windows are read.
        params.stream_interval = cap + 1
        # The scheduler reads the stop tokens from a set that the constructor makes.
        params = SamplingParams(**msgspec.structs.asdict(params))
        if self._stream and (
            self._windows >= limits.windows
            or self._stream.length + limits.step_tokens > limits.tokens
            or self._stream_header != self.header
        ):
            await self.drop()
        while True:
            try:
                return await self._extend(audio, params)
            except (QueueOverflowError, MaxQueuedTokensError):
                await self.drop()
                await asyncio.sleep(FULL_QUEUE_WAIT_S)
            except BaseException:
                await self.drop()
                raise

    async def drop(self) -> None:
        """Free the request. The next window starts one from the history."""
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()

    async def _extend(self, audio: np.ndarray, params: SamplingParams) -> list[int]:
        format = self._format
        token_ids = [format.separator_token_id]
        earlier: list[HeardWindow] = []
        if self._stream is None:
            token_ids, earlier = self._rebuild()
            kind = EngineStream if self._engine.can_resume else ResubmittedStream
            self._stream = kind(self._engine, self.rank)
            self._stream_header, self._windows = self.header, 0
        audios = [*(window.audio for window in earlier), audio]
        prompt = TokensPrompt(
            prompt_token_ids=token_ids + format.window_token_ids,
            multi_modal_data={"audio": [(a, format.sample_rate) for a in audios]},
        )
        stream, length = self._stream, self._stream.length
        text = (await stream.extend(prompt, params))[:-1]
        self._scores = list(zip(text, stream._logprobs))
        self._windows += len(audios)
        self.prompt_tokens += stream.length - length - len(text)
        self.completion_tokens += len(text)
        return text

    def _rebuild(self) -> tuple[list[int], list[HeardWindow]]:
        """The header, and as much history as leaves half of the room to new audio."""
        format, limits = self._format, self._limits
        room = (limits.tokens - limits.step_tokens - len(self.header)) // 2
        count = min(max(1, limits.windows // 2), limits.prompt_windows - 1)
        while True:
            windows = self.history.choose(count)
            token_ids, speaker = [], None
            for window in windows:
                token_ids += format.window_token_ids
                token_ids += format.encode(window.turns, speaker)
                speaker = window.turns[-1].speaker if window.turns else speaker
                if window is windows[-1]:
                    token_ids += self.unfinished
                token_ids.append(format.separator_token_id)
            frames = len(windows) * (
                format.window_tokens - len(format.window_token_ids)
            )
            if len(token_ids) + frames <= room:
                break
            count = len(windows) - 1
        if speaker is not None:
            self.speaker = speaker
        return self.header + token_ids, windows
