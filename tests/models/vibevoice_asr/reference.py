# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What Transformers makes of a recording, with its noise off."""

import torch
from transformers import VibeVoiceAcousticTokenizerFeatureExtractor

from .audio import HOP, RATE

SYSTEM = (
    "You are a helpful assistant that transcribes audio input into text output in "
    "JSON format."
)
KEYS = "transcribe it with these keys: Start time, End time, Speaker ID, Content"


def recording(samples):
    return f"<|object_ref_start|>{'<|box_start|>' * -(-samples // HOP)}<|object_ref_end|>\n"


def sentence(samples, context=None):
    ask = f"with extra info: {context}\n\nPlease" if context else "please"
    return f"This is a {samples / RATE:.2f} seconds audio, {ask} {KEYS}"


def prompt(user_turn, system=SYSTEM):
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n"
        f"<|im_start|>user\n{user_turn}<|im_end|>\n<|im_start|>assistant\n"
    )


def trained_prompt(samples, context=None):
    return prompt(recording(samples) + sentence(samples, context))


def audio_inputs(model, audios):
    extractor = VibeVoiceAcousticTokenizerFeatureExtractor()
    inputs = extractor(list(audios), sampling_rate=RATE, pad_to_multiple_of=HOP)
    inputs["input_values"] = inputs["input_values"].to(model.dtype)
    return {**inputs, "sample": False}


@torch.no_grad()
def logprobs(model, prompt_ids, answer_ids, audios):
    """`[answer token, vocabulary]`, given the answer's tokens before each."""
    ids = torch.tensor([prompt_ids + answer_ids[:-1]])
    logits = model(input_ids=ids, **audio_inputs(model, audios)).logits
    return logits[0, len(prompt_ids) - 1 :].float().log_softmax(-1)


def transcribe(model, tokenizer, audio, max_tokens=256):
    """The greedy answer to the trained prompt."""
    inputs = audio_inputs(model, [audio])
    inputs["input_ids"] = torch.tensor([tokenizer.encode(trained_prompt(len(audio)))])
    output = model.generate(
        **{k: v.to(model.device) if torch.is_tensor(v) else v for k, v in inputs.items()},
        do_sample=False,
        max_new_tokens=max_tokens,
        eos_token_id=tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]),
        pad_token_id=tokenizer.eos_token_id,
    )
    answer = output[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(answer, skip_special_tokens=True)
