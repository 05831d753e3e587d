# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Three ways to run one checkpoint, given the same prompt and output length."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from transformers import AutoTokenizer, VibeVoiceAsrForConditionalGeneration
from transformers.generation import BaseStreamer

from .bench_serve import Request, bench_serve
from .harness import reference
from .harness.answers import USUAL
from .harness.audio import RATE, user
from .harness.server import Server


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
    return max(1, round(len(audio) / RATE / 60 * USUAL))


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

    def time_together(self, audios: Sequence[np.ndarray]) -> list[Timing]:
        with ThreadPoolExecutor(len(audios)) as pool:
            return list(pool.map(self.time_one, audios))

    def take_encoder_seconds(self) -> float:
        """The encoders' time since the last call. See `encoder_timer`."""
        return float(self.server.call_worker("take_encoder_seconds")[0])

    def step_seconds(self, prompts: list[list[int]], steps: int) -> float:
        """The time of a step that decodes a token for each of the prompts."""
        times: list[list[float]] = [[] for _ in prompts]
        for chunk in self.server.client.completions.create(
            model=self.model,
            prompt=prompts,
            temperature=0,
            max_tokens=steps,
            stream=True,
            extra_body={"ignore_eos": True, "return_token_ids": True},
        ):
            (choice,) = chunk.choices
            tokens = getattr(choice, "token_ids", None) or []
            times[choice.index] += [time.perf_counter()] * len(tokens)
        # From the last prompt's first token until the first answer ends.
        begun = max(own[0] for own in times)
        full = [t for t in min(times, key=lambda own: own[-1]) if t >= begun][1:]
        if len(full) < 2:
            raise RuntimeError(f"The {len(prompts)} prompts did not decode together.")
        return (full[-1] - full[0]) / (len(full) - 1)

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
        self._encoder_seconds = 0.0
        for name, module in self.model.model.named_children():
            if name != "language_model":
                module.register_forward_pre_hook(lambda *_: self._add_clock(-1))
                module.register_forward_hook(lambda *_: self._add_clock(+1))

    def _add_clock(self, sign: int) -> None:
        if self.model.device.type != "cpu":
            torch.accelerator.synchronize()
        self._encoder_seconds += sign * time.perf_counter()

    def take_encoder_seconds(self) -> float:
        """The encoders' time since the last call."""
        seconds, self._encoder_seconds = self._encoder_seconds, 0.0
        return seconds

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

    def time_one(self, audio: np.ndarray) -> Timing:
        return self._batch([audio])[0]

    def run(self, audios: Sequence[np.ndarray], concurrency: int) -> list[Timing]:
        starts = range(0, len(audios), concurrency)
        return [t for i in starts for t in self._batch(audios[i : i + concurrency])]
