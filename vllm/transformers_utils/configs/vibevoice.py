# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads microsoft/VibeVoice-ASR's config into the attributes of the -HF layout.

Transformers would take `model_type: vibevoice` for its text-to-speech model.
"""

from typing import Any

from transformers import (
    PreTrainedConfig,
    Qwen2Config,
    VibeVoiceAcousticTokenizerEncoderConfig,
)

_ARCHITECTURE = "VibeVoiceForASRTraining"
# What Microsoft's inference class writes when it saves a merged fine-tune.
_SAVED_ARCHITECTURE = "VibeVoiceASRForConditionalGeneration"

# BitNet's config does not name its quantisation. Its decoder gives it away.
_BITNET_DECODER = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "tie_word_embeddings": True,
}
# Encoder settings that change the result, but none of the tensors' shapes.
_FIXED_ENCODER_SETTINGS = {
    "causal": True,
    "disable_last_norm": True,
    "layernorm": "RMSNorm",
    "pad_mode": "constant",
}


def _refuse_relatives(architecture: str, decoder: dict[str, Any]) -> None:
    if "ASR" not in architecture:
        raise ValueError(
            f"{architecture} is a VibeVoice text-to-speech model, which is not "
            "supported. For speech recognition, use microsoft/VibeVoice-ASR."
        )
    if architecture == _ARCHITECTURE and _BITNET_DECODER.items() <= decoder.items():
        raise ValueError(
            "This checkpoint has the decoder of VibeVoice-ASR-BitNet, whose stored "
            "weights are only right after its own quantiser, and is not supported."
        )


def _encoder_config(stored: dict[str, Any]) -> VibeVoiceAcousticTokenizerEncoderConfig:
    for key, value in _FIXED_ENCODER_SETTINGS.items():
        if stored.get(key, value) != value:
            raise ValueError(f"VibeVoice-ASR's encoders must have {key}={value!r}.")
    return VibeVoiceAcousticTokenizerEncoderConfig(
        depths=[int(depth) for depth in stored["encoder_depths"].split("-")],
        # They are stored in the order of the waveform decoder, which mirrors ours.
        downsampling_ratios=stored["encoder_ratios"][::-1],
        hidden_size=stored["vae_dim"],
        num_filters=stored["encoder_n_filters"],
        rms_norm_eps=stored["layernorm_eps"],
    )


class VibeVoiceConfig(PreTrainedConfig):
    model_type = "vibevoice"
    sub_configs = {
        "text_config": Qwen2Config,
        "acoustic_tokenizer_encoder_config": VibeVoiceAcousticTokenizerEncoderConfig,
        "semantic_tokenizer_encoder_config": VibeVoiceAcousticTokenizerEncoderConfig,
    }

    def __init__(self, **kwargs: Any) -> None:
        decoder = kwargs.pop("decoder_config", None) or {}
        if kwargs.get("architectures") == [_SAVED_ARCHITECTURE]:
            kwargs["architectures"] = [_ARCHITECTURE]
        for architecture in kwargs.get("architectures") or []:
            _refuse_relatives(architecture, decoder)

        if decoder:
            kwargs["text_config"] = decoder
        for kind in ("acoustic", "semantic"):
            if stored := kwargs.pop(f"{kind}_tokenizer_config", None):
                kwargs[f"{kind}_tokenizer_encoder_config"] = _encoder_config(stored)
        for name, config_class in self.sub_configs.items():
            config = kwargs.pop(name, {})
            if isinstance(config, dict):
                config = config_class(**config)
            setattr(self, name, config)

        # The top level says float32, but the weights have the decoder's dtype.
        if dtype := self.text_config.dtype:
            kwargs.pop("torch_dtype", None)
            kwargs["dtype"] = dtype
        super().__init__(**kwargs)
