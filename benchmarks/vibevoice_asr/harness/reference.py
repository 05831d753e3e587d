# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What Transformers makes of a recording, with its noise off."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    VibeVoiceAcousticTokenizerFeatureExtractor,
)

from .audio import HOP, RATE

SYSTEM = (
    "You are a helpful assistant that transcribes audio input into text output in "
    "JSON format."
)
KEYS = "transcribe it with these keys: Start time, End time, Speaker ID, Content"


def recording(samples: int) -> str:
    frames = "<|box_start|>" * -(-samples // HOP)
    return f"<|object_ref_start|>{frames}<|object_ref_end|>\n"


def sentence(samples: int, context: str | None = None) -> str:
    ask = f"with extra info: {context}\n\nPlease" if context else "please"
    return f"This is a {samples / RATE:.2f} seconds audio, {ask} {KEYS}"


def prompt(user_turn: str, system: str = SYSTEM) -> str:
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n"
        f"<|im_start|>user\n{user_turn}<|im_end|>\n<|im_start|>assistant\n"
    )


def trained_prompt(samples: int, context: str | None = None) -> str:
    return prompt(recording(samples) + sentence(samples, context))


def audio_inputs(
    model: PreTrainedModel, audios: Sequence[np.ndarray]
) -> dict[str, Any]:
    extractor = VibeVoiceAcousticTokenizerFeatureExtractor()
    inputs = extractor(list(audios), sampling_rate=RATE, pad_to_multiple_of=HOP)
    return {**inputs.to(model.device, model.dtype), "sample": False}


@torch.no_grad()
def logprobs(
    model: PreTrainedModel,
    prompt_ids: list[int],
    answer_ids: list[int],
    audios: Sequence[np.ndarray],
) -> torch.Tensor:
    """`[answer token, vocabulary]`, given the answer's tokens before each."""
    ids = torch.tensor([prompt_ids + answer_ids[:-1]], device=model.device)
    logits = model(input_ids=ids, **audio_inputs(model, audios)).logits
    return logits[0, len(prompt_ids) - 1 :].float().log_softmax(-1)


def transcribe(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    audio: np.ndarray,
    max_tokens: int = 256,
) -> str:
    """The greedy answer to the trained prompt."""
    ids = tokenizer.encode(trained_prompt(len(audio)))
    output = model.generate(
        input_ids=torch.tensor([ids], device=model.device),
        **audio_inputs(model, [audio]),
        do_sample=False,
        max_new_tokens=max_tokens,
        eos_token_id=tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]),
        pad_token_id=tokenizer.eos_token_id,
    )
    return str(tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True))
