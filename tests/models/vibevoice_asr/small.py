# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A small checkpoint with random weights, and the inputs that the model expects."""

import numpy as np
import pytest
import torch
from tokenizers import pre_tokenizers
from transformers import (
    Qwen2Tokenizer,
    VibeVoiceAcousticTokenizerFeatureExtractor,
    VibeVoiceAsrConfig,
    VibeVoiceAsrForConditionalGeneration,
    VibeVoiceAsrProcessor,
)

RATE, HOP = 24000, 3200
MARKERS = ["<|object_ref_start|>", "<|box_start|>", "<|object_ref_end|>"]
MARK = "".join(MARKERS) + "\n"
SYSTEM = (
    "You are a helpful assistant that transcribes audio input into text output in "
    "JSON format."
)


def noise(samples, seed=0, level=0.1):
    return level * np.random.default_rng(seed).standard_normal(samples, np.float32)


def sentence(context=None):
    ask = f"with extra info: {context}\n\nPlease" if context else "please"
    return (
        f"This is a <|AUDIO_DURATION|> seconds audio, {ask} transcribe it with these "
        "keys: Start time, End time, Speaker ID, Content"
    )


def prompt(user_turn, system=SYSTEM):
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n"
        f"<|im_start|>user\n{user_turn}<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.fixture(scope="module")
def small_checkpoint(tmp_path_factory):
    """A folder in microsoft/VibeVoice-ASR-HF's layout."""
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [SYSTEM, sentence(), sentence("Ada")],
        vocab_size=384,
        new_special_tokens=["<|im_start|>", "<|im_end|>", *MARKERS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    encoder = {"num_filters": 2, "depths": [1, 0, 1, 1, 1, 2, 2]}
    encoder["model_type"] = "vibevoice_acoustic_tokenizer_encoder"
    config = VibeVoiceAsrConfig(
        acoustic_tokenizer_encoder_config={**encoder, "hidden_size": 64},
        semantic_tokenizer_encoder_config={**encoder, "hidden_size": 128},
        text_config={
            "model_type": "qwen2",
            "vocab_size": len(tokenizer),
            "hidden_size": 128,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        },
        audio_token_id=tokenizer.convert_tokens_to_ids("<|box_start|>"),
    )
    model = VibeVoiceAsrForConditionalGeneration(config)
    # At the sizes of the stock init, the audio would hardly change the answer.
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.state_dict().items():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5, generator=generator)
        elif name.endswith("gamma"):
            weight.fill_(0.5)

    folder = tmp_path_factory.mktemp("small")
    model.save_pretrained(folder)
    extractor = VibeVoiceAcousticTokenizerFeatureExtractor()
    template = "{{ raise_exception('The built-in template must replace this one.') }}"
    processor = VibeVoiceAsrProcessor(extractor, tokenizer, chat_template=template)
    processor.save_pretrained(folder)
    return folder
