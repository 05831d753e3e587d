# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Asks the model whose voice a clip is.

The model hears a clip of each speaker so far, and then the clips in question.
Its answer is written for it up to a clip's speaker id, and the log-probabilities
of the ids say which speaker that is. The next unused id stands for a new one.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

import numpy as np
from vllm.exceptions import GenerationError
from vllm.inputs import PromptType
from vllm.sampling_params import SamplingParams

from ..audio.windows import rms
from ..decoding.engine import Engine
from ..speakers.clips import Clip
from ..transcript.segment import (
    Segment,
)
from .drafts import DraftingAdapter

_GAP_S = 0.5
_MAX_CLIP_S = 3.5
_CLIP_RMS = 0.05
# Clips are shortened until a call holds this many.
_MIN_TURNS = 5
_MAX_TURNS = 16
# So many of the model's ids, and of a call's turns, are kept for new speakers.
_SPARE = 2
_LOWEST_LOGPROB = -50.0


class RollCall:
    def __init__(
        self,
        engine: Engine,
        adapter: DraftingAdapter,
        make_prompt: Callable[[np.ndarray], PromptType],
        sample_rate: int,
        max_seconds: float,
        on_audio: Callable[[float], None],
    ) -> None:
        """A call has up to `max_seconds` of audio, and tells `on_audio` how many."""
        turn_s = min(_MAX_CLIP_S + _GAP_S, max_seconds / _MIN_TURNS)
        self._gap = np.zeros(int(min(_GAP_S, turn_s / 4) * sample_rate), np.float32)
        self.max_clip_s = turn_s - (len(self._gap) + 2) / sample_rate
        self._on_audio = on_audio
        self._turns = min(_MAX_TURNS, max(_MIN_TURNS, int(max_seconds / turn_s)))
        self._engine = engine
        self._adapter = adapter
        self._ids = "0123456789"
        self._make_prompt = make_prompt
        self._rate = sample_rate

    def _join(self, clips: Sequence[Clip]) -> tuple[np.ndarray, list[Segment]]:
        """One recording of the clips, equally loud, and its segments without ids."""
        half_gap = self._gap[: len(self._gap) // 2]
        parts, segments, position = [], [], len(half_gap)
        for clip in clips:
            gain = np.float32(_CLIP_RMS / (rms(clip.audio) + 1e-6))
            parts += [half_gap, clip.audio * gain, half_gap]
            start = position / self._rate
            segments.append(Segment(start, start + clip.seconds, None, clip.text))
            position += len(clip.audio) + 2 * len(half_gap)
        return np.concatenate(parts), segments

    async def _id_logprobs(
        self, prompt: PromptType, said: Sequence[Segment], turn: Segment
    ) -> np.ndarray:
        def encode(text: str) -> list[int]:
            return self._engine.tokenizer.encode(text, add_special_tokens=False)

        ids = [encode(id)[-1] for id in self._ids]
        answer = self._adapter.write_until_speaker(said, turn.start, turn.end)
        params = SamplingParams(
            max_tokens=1, temperature=0, logprob_token_ids=ids, watermarking=False
        )
        outputs = self._engine.generate(prompt, encode(answer), params)
        async with aclosing(outputs):
            results = [result.outputs[0] async for result in outputs]
        if not (results and results[-1].logprobs):
            raise GenerationError("The engine did not answer a roll call.")
        logprobs = results[-1].logprobs[0]
        return np.maximum([logprobs[id].logprob for id in ids], _LOWEST_LOGPROB)

    async def _call(self, roster: Sequence[Clip], clips: Sequence[Clip]) -> np.ndarray:
        """Score clips that fit one call. Its requests share one encoder pass."""
        size = len(roster)
        audio, turns = self._join([*roster, *clips])
        self._on_audio(len(audio) / self._rate)
        prompt = await asyncio.to_thread(self._make_prompt, audio)
        said = [replace(turn, speaker=id) for turn, id in zip(turns[:size], self._ids)]
        next_id, scores = size, []
        for turn in turns[size:]:
            logprobs = await self._id_logprobs(prompt, said, turn)
            scores.append(logprobs[:size] - np.logaddexp.reduce(logprobs[size:]))
            likeliest = int(logprobs[: next_id + 1].argmax())
            said.append(replace(turn, speaker=self._ids[likeliest]))
            next_id = min(max(next_id, likeliest + 1), len(self._ids) - 1)
        return np.array(scores)

    async def score(self, roster: Sequence[Clip], clips: Sequence[Clip]) -> np.ndarray:
        """`[clips, roster]`: the log odds of each speaker against a new one."""
        group_size = min(len(self._ids), self._turns) - _SPARE
        scores = np.empty((len(clips), len(roster)))
        for first in range(0, len(roster), group_size):
            columns = slice(first, first + group_size)
            at_once = self._turns - len(roster[columns])
            for top in range(0, len(clips), at_once):
                rows = slice(top, top + at_once)
                scores[rows, columns] = await self._call(roster[columns], clips[rows])
        return scores
