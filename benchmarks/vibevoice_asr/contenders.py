# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Three ways to run one checkpoint, given the same prompt and output length."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from transformers import AutoTokenizer, VibeVoiceAsrForConditionalGeneration
from transformers.generation import BaseStreamer

from .bench_serve import Request, bench_serve
from .harness import reference
from .harness.audio import RATE, user
from .harness.server import Server

TOKENS_PER_MINUTE = 300


@dataclass
class Timing:
    """When each token of one answer came, in seconds after it was asked for."""

    tokens: Sequence[float]
    start: float = 0.0
    """When it was asked for, on a clock that the other answers share."""
    prompt_tokens: int | None = None

    @property
    def first_segment(self) -> float:
        """Random weights write no segments. The real model's take about 40 tokens."""
        return self.tokens[:40][-1]


def output_tokens(audio: np.ndarray) -> int:
    return max(1, round(len(audio) / RATE / 60 * TOKENS_PER_MINUTE))


class Served:
    def __init__(self, server: Server, model: str) -> None:
        self.server, self.model, self.pid = server, model, server.process.pid

    def _stream(self, audio: np.ndarray, context: str | None) -> Iterator[int]:
        for chunk in self.server.client.chat.completions.create(
            model=self.model,
            messages=[user(audio, reference.sentence(len(audio), context))],
            temperature=0,
            max_tokens=output_tokens(audio),
            stream=True,
            extra_body={"ignore_eos": True, "return_token_ids": True},
        ):
            yield from getattr(chunk.choices[0], "token_ids", None) or []

    def time_one(self, audio: np.ndarray, context: str | None = None) -> Timing:
        start = time.perf_counter()
        tokens = [time.perf_counter() - start for _ in self._stream(audio, context)]
        assert len(tokens) == output_tokens(audio)
        return Timing(tokens, start)

    def run(self, audios: Sequence[np.ndarray], concurrency: int) -> list[Timing]:
        # The client's own sentence, as only we can fill in the duration.
        requests = [
            Request(audio, reference.sentence(len(audio)), output_tokens(audio))
            for audio in audios
        ]
        result = bench_serve(self.server.url, self.model, requests, concurrency)
        columns = (result[k] for k in ("ttfts", "itls", "start_times", "input_lens"))
        return [
            Timing(list(accumulate(gaps, initial=first)), start, prompt_tokens)
            for first, gaps, start, prompt_tokens in zip(*columns)
        ]


class _Clock(BaseStreamer):
    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter() - self.start)

    def end(self) -> None:
        del self.times[0]  # The prompt.


class Generate:
    """Transformers' `generate`, with concurrent requests as one padded batch."""

    def __init__(self, model: str, dtype: str) -> None:
        self.pid = os.getpid()
        self.tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
        self.model = VibeVoiceAsrForConditionalGeneration.from_pretrained(
            model, dtype=dtype
        ).to(torch.accelerator.current_accelerator(True) or "cpu")  # type: ignore[arg-type]

    def _batch(self, audios: Sequence[np.ndarray]) -> list[Timing]:
        clock = _Clock()
        prompts = [reference.trained_prompt(len(audio)) for audio in audios]
        text = self.tokenizer(prompts, padding=True, return_tensors="pt")
        longest = max(map(output_tokens, audios))
        self.model.generate(
            **text.to(self.model.device),
            **reference.audio_inputs(self.model, audios),
            do_sample=False,
            min_new_tokens=longest,
            max_new_tokens=longest,
            streamer=clock,
        )
        return [
            Timing(clock.times[: output_tokens(audio)], clock.start, int(mask.sum()))
            for audio, mask in zip(audios, text.attention_mask)
        ]

    def run(self, audios: Sequence[np.ndarray], concurrency: int) -> list[Timing]:
        starts = range(0, len(audios), concurrency)
        return [t for i in starts for t in self._batch(audios[i : i + concurrency])]
