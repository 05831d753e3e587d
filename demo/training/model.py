# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The miniature's sizes, and the weights that training starts from."""

import math
from typing import Any

import torch
from transformers import (
    Qwen2Config,
    VibeVoiceAcousticTokenizerEncoderConfig,
    VibeVoiceAsrConfig,
    VibeVoiceAsrForConditionalGeneration,
)

from .timeline import SAMPLE_RATE

Model = VibeVoiceAsrForConditionalGeneration
Part = Any
"""A module inside the model. PyTorch types its children as tensor or module."""

WIDTH = 128
ACOUSTIC_WIDTH, SEMANTIC_WIDTH = 32, 96
VOCABULARY_SIZE = 640
SPECIAL_TOKENS = (
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|object_ref_start|>",
    "<|object_ref_end|>",
    "<|box_start|>",
)
AUDIO_TOKEN_ID = SPECIAL_TOKENS.index("<|box_start|>")

FILTER_BANK = 3
"""The first of an encoder's `conv_layers` that learns."""
BLOCK = 16
"""The layers before it only turn this many samples into as many channels."""


def encoders(model: Model) -> tuple[Part, Part]:
    parts = model.model
    return parts.acoustic_tokenizer_encoder, parts.semantic_tokenizer_encoder


def _config(rope_theta: float) -> VibeVoiceAsrConfig:
    return VibeVoiceAsrConfig(
        acoustic_tokenizer_encoder_config=VibeVoiceAcousticTokenizerEncoderConfig(
            num_filters=2, depths=[0, 0, 0, 0, 1, 1, 1], hidden_size=ACOUSTIC_WIDTH
        ),
        semantic_tokenizer_encoder_config=VibeVoiceAcousticTokenizerEncoderConfig(
            num_filters=4, depths=[0, 0, 0, 0, 1, 2, 3], hidden_size=SEMANTIC_WIDTH
        ),
        text_config=Qwen2Config(
            vocab_size=VOCABULARY_SIZE,
            hidden_size=WIDTH,
            intermediate_size=2 * WIDTH,
            num_hidden_layers=5,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=32_768,
            rope_parameters={"rope_type": "default", "rope_theta": rope_theta},
            tie_word_embeddings=False,
        ),
        audio_bos_token_id=SPECIAL_TOKENS.index("<|object_ref_start|>"),
        audio_eos_token_id=SPECIAL_TOKENS.index("<|object_ref_end|>"),
        audio_token_id=AUDIO_TOKEN_ID,
    )


def _freeze_as_regrouping(encoder: Part) -> None:
    """Makes the costly layers at high sample rates a reshape, which training skips."""
    used = 1
    for layer in (encoder.stem, *encoder.conv_layers[:FILTER_BANK]):
        conv = layer.conv.conv.requires_grad_(False)
        (stride,) = conv.stride
        selection = torch.eye(stride * used).view(-1, stride, used).mT
        conv.weight.zero_()
        conv.weight[: stride * used, :used, -stride:] = selection
        used *= stride


def _start_as_filter_bank(layer: Part) -> None:
    """Windowed cosines and sines, evenly spaced in mel, louder in the treble."""
    conv = layer.conv.conv
    taps = BLOCK * conv.kernel_size[0]
    low, high = (math.log1p(hertz / 700) for hertz in (150, 6_000))
    hertz = 700 * torch.linspace(low, high, conv.out_channels // 2).expm1()[:, None]
    envelope = torch.signal.windows.cosine(taps) * (0.25 + hertz / 3_200)
    waves = torch.polar(envelope, math.tau * hertz * torch.arange(taps) / SAMPLE_RATE)
    filters = torch.cat([waves.real, waves.imag])
    conv.weight.zero_()
    conv.weight[:, :BLOCK] = filters.unflatten(1, (-1, BLOCK)).mT
    # The bias keeps silence quiet through the norm that follows, and the
    # feed-forward branch, which turns phase into magnitude, starts strong.
    conv.bias.normal_(std=0.02)
    layer.stage[0].gamma.fill_(0.1)
    layer.stage[0].ffn_gamma.fill_(1.5)


@torch.no_grad()
def build_model(seed: int, rope_theta: float = 10_000.0) -> Model:
    torch.manual_seed(seed)
    model = Model(_config(rope_theta))
    for name, weight in model.named_parameters():
        if name.endswith("gamma"):
            weight.fill_(0.5)
        elif "embed_tokens" in name:
            weight.normal_()
        elif weight.ndim > 1:
            quiet = name.split(".")[-2] in ("o_proj", "down_proj", "lm_head")
            weight.normal_(std=(0.3 if quiet else 1) / math.sqrt(weight[0].numel()))
    for encoder in encoders(model):
        _freeze_as_regrouping(encoder)
        _start_as_filter_bank(encoder.conv_layers[FILTER_BANK])
    return model


def connect(model: Model, latents: torch.Tensor) -> torch.Tensor:
    """The decoder's embeddings for both encoders' latents, given side by side.

    Transformers adds noise to the acoustic latents unless told not to, so training
    does too, and the miniature works either way.
    """
    acoustic, semantic = latents.split([ACOUSTIC_WIDTH, SEMANTIC_WIDTH], dim=-1)
    spread = encoders(model)[0].config.vae_std
    noise = torch.randn_like(acoustic) * spread * torch.randn(len(latents), 1, 1)
    return model.model.multi_modal_projector(acoustic + noise, semantic)
