# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The served model's log-probabilities are those of Transformers."""

import pytest

from . import reference
from .audio import HOP, RATE, sound, user

CLIPS = {
    "under one frame": sound(1000, seed=1),
    "odd length": sound(5 * HOP + 1, seed=2),
    "quiet": sound(2 * RATE, seed=3, level=1e-4),
    "several windows": sound(150 * RATE + 7, seed=4),
}


def chat(server, messages, max_tokens=6, extra=None, **options):
    options.setdefault("model", server.client.models.list().data[0].id)
    return server.client.chat.completions.create(
        messages=messages,
        max_tokens=max_tokens,
        logprobs=True,
        top_logprobs=10,
        extra_body={
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **(extra or {}),
        },
        **options,
    )


def largest_error(answer, model, *audios):
    """Between the served log-probabilities and Transformers'."""
    choice = answer.choices[0]
    expected = reference.logprobs(
        model, answer.prompt_token_ids, choice.token_ids, audios
    )
    return max(
        abs(top.logprob - row[int(top.token.removeprefix("token_id:"))].item())
        for step, row in zip(choice.logprobs.content, expected, strict=True)
        for top in step.top_logprobs
    )


@pytest.mark.parametrize("clip", CLIPS)
def test_logprobs_agree_with_transformers(server, reference_model, tokenizer, clip):
    audio = CLIPS[clip]
    answer = chat(server, [user(audio)])
    prompt = reference.trained_prompt(len(audio))
    assert answer.prompt_token_ids == tokenizer.encode(prompt)
    assert largest_error(answer, reference_model, audio) < 1e-3
    # The weights are large enough for other audio to fail that.
    assert largest_error(answer, reference_model, sound(len(audio), seed=99)) > 1e-2
