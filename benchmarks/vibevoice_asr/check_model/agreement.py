# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Has vLLM answer the start of each recording, and Transformers score that answer.

In BF16, rounding flips a near-tie now and then, and two greedy answers then part for
good. So Transformers is given vLLM's tokens, and says how likely it finds each one.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

from ..harness import reference
from ..harness.audio import RATE, sound, user
from ..harness.checkpoints import load_reference
from .recordings import Recording
from .runs import Endpoint

# Both sides encode a minute at a time, so this length crosses a seam. Transformers'
# logits for an excerpt take up to 2.5 GB, which fit a 24 GB card beside the weights.
_EXCERPT_S, _MAX_TOKENS = 90, 1500


@dataclass(frozen=True)
class Excerpt:
    """The start of a recording, with vLLM's greedy answer."""

    audio: np.ndarray
    prompt_ids: list[int]
    token_ids: list[int]
    logprobs: list[float]
    seconds: float


@dataclass(frozen=True)
class Comparison:
    has_same_prompt: bool
    shortfalls: list[float]
    """How far each token's log-probability is below that of Transformers' choice."""
    differences: list[float]
    """Between the two sides' log-probabilities of each token."""
    vllm_s: float
    transformers_s: float
    transformers_tokens: int


def answer_excerpt(endpoint: Endpoint, recording: Recording, windows: int) -> Excerpt:
    """`windows` is how many the server needed, so that an excerpt fits one pass."""
    # Without its first sample, even a whole recording is in none of vLLM's caches.
    audio = recording.read(min(_EXCERPT_S, recording.seconds / max(1, windows)))[1:]
    start = time.perf_counter()
    completion = endpoint.client.chat.completions.create(
        model=endpoint.model,
        messages=[user(audio)],
        temperature=0,
        max_tokens=_MAX_TOKENS,
        logprobs=True,
        extra_body={"return_token_ids": True},
    )
    seconds, answer = time.perf_counter() - start, completion.model_dump()
    (choice,) = answer["choices"]
    logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
    return Excerpt(
        audio, answer["prompt_token_ids"], choice["token_ids"], logprobs, seconds
    )


def compare(
    folder: Path, dtype: str, excerpts: Sequence[Excerpt]
) -> Iterator[Comparison]:
    """Loads the weights onto the GPU, so no server may be running."""
    source = folder if (folder / "tokenizer.json").exists() else "Qwen/Qwen2.5-7B"
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = load_reference(folder, getattr(torch, dtype), tokenizer)
    model.to(torch.accelerator.current_accelerator(True) or "cpu")  # type: ignore[arg-type]
    # The first call is slower than the rest.
    reference.transcribe(model, tokenizer, sound(RATE), 16)

    for excerpt in excerpts:
        start = time.perf_counter()
        text = reference.transcribe(model, tokenizer, excerpt.audio, _MAX_TOKENS)
        seconds = time.perf_counter() - start
        prompt = tokenizer.encode(reference.trained_prompt(len(excerpt.audio)))
        ids = excerpt.token_ids
        rows = reference.logprobs(model, prompt, ids, [excerpt.audio]).cpu()
        theirs = rows[torch.arange(len(ids)), ids]
        yield Comparison(
            prompt == excerpt.prompt_ids,
            (rows.amax(-1) - theirs).tolist(),
            (torch.tensor(excerpt.logprobs) - theirs).abs().tolist(),
            excerpt.seconds,
            seconds,
            # The text lacks the token that ended it.
            len(tokenizer.encode(text)) + 1,
        )
