# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Small checkpoints, without weights, of models that have a Whisper front end.

Each has the model's real config and processor classes, for any chunk length.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pybase64
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

from vllm.model_executor.models import ModelRegistry

SAMPLING_RATE = 16_000

_WIDTH = 64
_TEXT: dict[str, Any] = dict(
    vocab_size=512,
    hidden_size=_WIDTH,
    intermediate_size=_WIDTH,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=2,
    max_position_embeddings=32_768,
)
_AUDIO = dict(
    num_mel_bins=128,
    d_model=_WIDTH,
    encoder_layers=1,
    encoder_attention_heads=2,
    encoder_ffn_dim=_WIDTH,
)
_QWEN3_AUDIO = _AUDIO | dict(
    output_dim=_WIDTH,
    downsample_hidden_size=16,
    conv_chunksize=500,
)
_VISION = dict(
    depth=1,
    hidden_size=_WIDTH,
    intermediate_size=_WIDTH,
    num_heads=2,
    out_hidden_size=_WIDTH,
)
_MARKERS = dict(
    audio_token="<|AUDIO|>",
    audio_bos_token="<|audio_bos|>",
    audio_eos_token="<|audio_eos|>",
    image_token="<|IMAGE|>",
    video_token="<|VIDEO|>",
    vision_bos_token="<|vision_bos|>",
    vision_eos_token="<|vision_eos|>",
)


def _tokenizer() -> hf.Qwen2Tokenizer:
    vocab = {char: i for i, char in enumerate(sorted(ByteLevel.alphabet()))}
    return hf.Qwen2Tokenizer(vocab=vocab, merges=[], extra_special_tokens=_MARKERS)


def _whisper_extractor(seconds: int) -> hf.WhisperFeatureExtractor:
    return hf.WhisperFeatureExtractor(feature_size=128, chunk_length=seconds)


def _fixed_length_encoder(seconds: int) -> dict[str, Any]:
    """Whisper's encoder has a learned position for every 20 ms."""
    return _AUDIO | dict(max_source_positions=50 * seconds)


def _mrope() -> dict[str, Any]:
    return dict(rope_parameters=dict(rope_type="default", mrope_section=[4, 6, 6]))


def _write_omni(
    folder: Path, seconds: int, name: str, patch_size: int, **config: Any
) -> None:
    tokenizer = _tokenizer()
    frames: dict[str, Any] = dict(
        patch_size=patch_size, min_pixels=64 * 64, max_pixels=256 * 256
    )
    getattr(hf, f"{name}Processor")(
        image_processor=hf.Qwen2VLImageProcessor(**frames),
        video_processor=hf.Qwen2VLVideoProcessor(**frames),
        feature_extractor=_whisper_extractor(seconds),
        tokenizer=tokenizer,
    ).save_pretrained(folder)
    getattr(hf, f"{name}ThinkerConfig")(
        architectures=[f"{name}ThinkerForConditionalGeneration"],
        audio_token_id=tokenizer.audio_token_id,
        audio_start_token_id=tokenizer.audio_bos_token_id,
        audio_end_token_id=tokenizer.audio_eos_token_id,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.vision_bos_token_id,
        vision_end_token_id=tokenizer.vision_eos_token_id,
        **config,
    ).save_pretrained(folder)


def qwen2_audio(folder: Path, seconds: int) -> None:
    tokenizer = _tokenizer()
    processor = hf.Qwen2AudioProcessor(_whisper_extractor(seconds), tokenizer)
    processor.save_pretrained(folder)
    hf.Qwen2AudioConfig(
        architectures=["Qwen2AudioForConditionalGeneration"],
        audio_config=_fixed_length_encoder(seconds),
        text_config=_TEXT | dict(model_type="qwen2"),
        audio_token_index=tokenizer.audio_token_id,
    ).save_pretrained(folder)


def qwen2_5_omni(folder: Path, seconds: int) -> None:
    _write_omni(
        folder,
        seconds,
        "Qwen2_5Omni",
        patch_size=14,
        audio_config=_AUDIO | dict(output_dim=_WIDTH),
        vision_config=_VISION | dict(fullatt_block_indexes=[0]),
        text_config=_TEXT | _mrope(),
    )


def qwen3_omni(folder: Path, seconds: int) -> None:
    vision = dict(
        image_size=768, apply_vit_abs_pos_embed=True, deepstack_visual_indexes=[0]
    )
    experts = dict(num_experts=2, num_experts_per_tok=1, moe_intermediate_size=_WIDTH)
    _write_omni(
        folder,
        seconds,
        "Qwen3OmniMoe",
        patch_size=16,
        audio_config=_QWEN3_AUDIO,
        vision_config=_VISION | vision,
        text_config=_TEXT | _mrope() | experts | dict(mlp_only_layers=[0]),
    )


def qwen3_asr(folder: Path, seconds: int) -> None:
    tokenizer = _tokenizer()
    extractor = hf.Qwen3ASRFeatureExtractor(chunk_length=seconds)
    hf.Qwen3ASRProcessor(extractor, tokenizer).save_pretrained(folder)
    hf.Qwen3ASRConfig(
        architectures=["Qwen3ASRForConditionalGeneration"],
        audio_config=_QWEN3_AUDIO,
        text_config=_TEXT | _mrope() | dict(model_type="qwen3", head_dim=32),
        audio_token_id=tokenizer.audio_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    ).save_pretrained(folder)


def kimi_audio(folder: Path, seconds: int) -> None:
    whisper = folder / "whisper-large-v3"
    _whisper_extractor(seconds).save_pretrained(whisper)
    hf.WhisperConfig(**_fixed_length_encoder(seconds)).save_pretrained(whisper)
    # The model's code fixes the ids of its markers, which are about 151,670.
    text = _TEXT | dict(vocab_size=152_064, kimia_adaptor_input_dim=4 * _WIDTH)
    config = hf.Qwen2Config(architectures=["MoonshotKimiaForCausalLM"], **text)
    config.save_pretrained(folder)
    ranks = (f"{pybase64.b64encode_as_string(bytes([i]))} {i}\n" for i in range(256))
    (folder / "tiktoken.model").write_text("".join(ranks))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "Qwen2-Audio": qwen2_audio,
    "Qwen2.5-Omni": qwen2_5_omni,
    "Qwen3-Omni": qwen3_omni,
    "Qwen3-ASR": qwen3_asr,
    "Kimi-Audio": kimi_audio,
}


@contextmanager
def imported_model(folder: Path) -> Iterator[Any]:
    """Import a checkpoint's model class, so that no subprocess has to inspect it."""
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    model_cls = ModelRegistry.models[name].load_model_cls()
    with patch.dict(ModelRegistry.models):
        ModelRegistry.register_model(name, model_cls)
        yield model_cls
