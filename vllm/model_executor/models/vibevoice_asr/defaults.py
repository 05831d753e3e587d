# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Checks a VibeVoice-ASR config, and sets what it needs to run with no flags."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm.logger import init_logger
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.transformers_utils.processors.vibevoice_asr import (
    LongestRecording,
    VibeVoiceAsrAudioProcessor,
)
from vllm.transformers_utils.repo_utils import file_or_path_exists, resolve_revision
from vllm.transformers_utils.utils import maybe_model_redirect

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig

logger = init_logger(__name__)

_TOKENIZER = "Qwen/Qwen2.5-7B"
_END_TOKENS = ("<|im_end|>", "<|endoftext|>")
_QUANTIZE_AT_START = (
    "serve microsoft/VibeVoice-ASR with `--quantization fp8_per_tensor`, which "
    "quantises the decoder as it loads"
)


def _check_quantization(config: "ModelConfig") -> None:
    if folder := getattr(config.hf_config, "vibevoice_decoder_model_path", None):
        raise ValueError(
            f"This checkpoint keeps its decoder in the subfolder {folder!r}, which is "
            "not supported. Save the decoder's tensors with the others, named "
            "model.language_model.* and lm_head.*, and in config.json replace "
            "vibevoice_decoder_model_path with the decoder's quantization_config. Or "
            f"{_QUANTIZE_AT_START}."
        )
    stored = config.model_arch_config.quantization_config or {}
    method = stored.get("quant_method") or config.quantization
    if method == "bitsandbytes" and method not in QUANTIZATION_METHODS:
        raise ValueError(
            "vLLM reads bitsandbytes only through a plugin. Run `pip install "
            f"vllm-bnb-plugin`, or {_QUANTIZE_AT_START}."
        )


def _find_tokenizer(config: "ModelConfig") -> None:
    """The original repository has none, and Microsoft's code takes Qwen's."""
    if config.tokenizer != config.model or any(
        file_or_path_exists(config.model, name, config.revision)
        for name in ("tokenizer.json", "vocab.json")
    ):
        return
    config.tokenizer = maybe_model_redirect(_TOKENIZER)
    config.tokenizer_revision = resolve_revision(
        config.tokenizer, None, config.hf_token
    )
    logger.info("The checkpoint has no tokenizer. Using %s.", config.tokenizer)


def _default_generation(config: "ModelConfig", end_tokens: Sequence[str]) -> None:
    defaults: dict[str, object] = {}
    if not config.skip_tokenizer_init:
        # Neither layout lists both, and their ids are the tokenizer's to say.
        tokenizer = cached_tokenizer_from_config(config)
        defaults["eos_token_id"] = tokenizer.convert_tokens_to_ids(list(end_tokens))
    if config.generation_config == "auto":
        # vLLM ignores `do_sample`, and -HF's 32,768 tokens would cut a dense hour.
        defaults |= {"temperature": 0.0, "max_new_tokens": config.max_model_len}
    config.override_generation_config = defaults | config.override_generation_config


def is_replaced_by_plugin(config: "ModelConfig") -> bool:
    return not config._model_info.architecture.startswith("VibeVoiceAsr")


def apply_vibevoice_asr_defaults(config: "ModelConfig") -> None:
    if is_replaced_by_plugin(config):
        logger.warning(
            "A plugin has replaced vLLM's own VibeVoice-ASR with %s. Microsoft's "
            "plugin is no longer needed: run `pip uninstall vibevoice`, or leave it "
            "out of VLLM_PLUGINS.",
            config._model_info.architecture,
        )
        return
    _find_tokenizer(config)
    apply_family_defaults(config, _END_TOKENS)


def apply_family_defaults(config: "ModelConfig", end_tokens: Sequence[str]) -> None:
    """What does not depend on the prompt or on where the tokenizer comes from."""
    _check_quantization(config)
    _default_generation(config, end_tokens)
    if config.original_max_model_len is None:
        # Start with the context that fits the device, instead of not starting.
        config.original_max_model_len = -1


def apply_encoder_cache_default(vllm_config: "VllmConfig") -> None:
    """Keep all items of the longest recording, for a request that has it again."""
    config, scheduler = vllm_config.model_config, vllm_config.scheduler_config
    # An unset size has become that of a step by now.
    is_unset = scheduler.encoder_cache_size == scheduler.max_num_batched_tokens
    if is_unset and not is_replaced_by_plugin(config):
        processor = VibeVoiceAsrAudioProcessor.from_model_config(config)
        frames = processor.num_frames(LongestRecording.of(config).samples)
        scheduler.encoder_cache_size = max(frames, scheduler.max_num_batched_tokens)
