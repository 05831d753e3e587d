# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Makes VibeVoice-ASR checkpoints in both layouts, and loads them in Transformers.

It needs no vLLM, and shares no name or config mapping with the served model.
"""

import json
from pathlib import Path
from typing import Any

import regex as re
import torch
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers
from transformers import (
    AutoTokenizer,
    PreTrainedTokenizerBase,
    Qwen2Tokenizer,
    VibeVoiceAcousticTokenizerFeatureExtractor,
    VibeVoiceAsrConfig,
    VibeVoiceAsrForConditionalGeneration,
    VibeVoiceAsrProcessor,
)

KINDS = ("acoustic", "semantic")
MARKERS = {
    "audio_bos_token_id": "<|object_ref_start|>",
    "audio_token_id": "<|box_start|>",
    "audio_eos_token_id": "<|object_ref_end|>",
}
SMALL_ENCODER = {"num_filters": 2, "depths": [1, 0, 1, 1, 1, 2, 2]}
SMALL_DECODER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 40960,
}
_CORPUS = """system user assistant You are a helpful assistant that transcribes
audio input into text output in JSON format. This is a seconds audio, with extra
info: Please please transcribe it with these keys: Start time, End time, Speaker
ID, Content <|AUDIO_DURATION|>"""


def small_tokenizer(text: str = "", size: int = 384) -> PreTrainedTokenizerBase:
    """Qwen2's kind of tokenizer, knowing little more than the prompt and `text`."""
    return Qwen2Tokenizer().train_new_from_iterator(
        [_CORPUS.replace("\n", " ") + text],
        vocab_size=size,
        new_special_tokens=["<|im_start|>", "<|im_end|>", *MARKERS.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )


def _marker_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    return {key: tokenizer.convert_tokens_to_ids(t) for key, t in MARKERS.items()}


def mean_and_std(name: str, weight: torch.Tensor) -> tuple[float, float]:
    """A size at which the weight matters, unlike that of the stock init."""
    if "embed_tokens" in name:
        return 0.0, 1.0
    if weight.ndim > 1:
        return 0.0, weight[0].numel() ** -0.5
    if name.endswith("bias"):
        return 0.0, 0.02
    return 0.5 if name.endswith("gamma") else 1.0, 0.1


@torch.no_grad()
def randomize(module: torch.nn.Module, seed: int = 0) -> None:
    generator = torch.Generator().manual_seed(seed)
    for name, weight in module.named_parameters():
        weight.normal_(*mean_and_std(name, weight), generator=generator)


def make_config(
    tokenizer: PreTrainedTokenizerBase, encoder: dict[str, Any], decoder: dict[str, Any]
) -> VibeVoiceAsrConfig:
    encoder = {"model_type": "vibevoice_acoustic_tokenizer_encoder", **encoder}
    return VibeVoiceAsrConfig(
        acoustic_tokenizer_encoder_config={**encoder, "hidden_size": 64},
        semantic_tokenizer_encoder_config={**encoder, "hidden_size": 128},
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **decoder},
        **_marker_ids(tokenizer),
    )


def random_model(
    tokenizer: PreTrainedTokenizerBase,
    encoder: dict[str, Any] = SMALL_ENCODER,
    decoder: dict[str, Any] = SMALL_DECODER,
) -> VibeVoiceAsrForConditionalGeneration:
    """A model with random weights; `encoder={}` gives the full-size encoders."""
    config = make_config(tokenizer, encoder, decoder)
    model = VibeVoiceAsrForConditionalGeneration(config)
    randomize(model)
    return model.eval()


def original_name(name: str) -> str:
    """The name in microsoft/VibeVoice-ASR of one of Transformers' parameters."""
    name = name.replace("_tokenizer_encoder.", "_tokenizer.encoder.")
    name = re.sub(r"conv_layers\.(\d+)", lambda m: f"level.{int(m[1]) + 1}", name)
    name = name.replace("stem", "level.0")
    name = re.sub(r"level\.(\d+)\.conv\.", r"downsample_layers.\1.0.conv.", name)
    name = re.sub(r"level\.(\d+)\.stage\.", r"stages.\1.", name)
    name = name.replace("mixer.", "mixer.conv.conv.")
    name = name.replace("encoder.head.", "encoder.head.conv.")
    name = re.sub(r"multi_modal_projector\.([a-z]+)_", r"\1_connector.", name)
    return name.replace("connector.linear_", "connector.fc")


def save_original(model: VibeVoiceAsrForConditionalGeneration, folder: Path) -> None:
    """Write the config and weights in microsoft/VibeVoice-ASR's layout."""
    decoder = model.config.get_text_config().to_diff_dict()
    decoder["dtype"] = str(model.dtype).removeprefix("torch.")
    decoder["rope_theta"] = decoder.pop("rope_parameters")["rope_theta"]
    for key in ("eos_token_id", "tie_word_embeddings", "transformers_version"):
        decoder.pop(key, None)
    config = {
        "architectures": ["VibeVoiceForASRTraining"],
        "model_type": "vibevoice",
        "dtype": "float32",
        "decoder_config": decoder,
    }
    for kind in KINDS:
        encoder = getattr(model.config, f"{kind}_tokenizer_encoder_config")
        config[f"{kind}_tokenizer_config"] = {
            "encoder_depths": "-".join(map(str, encoder.depths)),
            "encoder_n_filters": encoder.num_filters,
            "encoder_ratios": list(encoder.downsampling_ratios)[::-1],
            "layernorm_eps": encoder.rms_norm_eps,
            "vae_dim": encoder.hidden_size,
        }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    weights = {original_name(k): v.contiguous() for k, v in model.state_dict().items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def save_hf(
    model: VibeVoiceAsrForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
) -> None:
    """Write a whole checkpoint in microsoft/VibeVoice-ASR-HF's layout."""
    model.generation_config.update(
        eos_token_id=tokenizer.eos_token_id, max_new_tokens=32768
    )
    model.save_pretrained(folder)
    save_processor(tokenizer, folder)


def save_processor(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    extractor = VibeVoiceAcousticTokenizerFeatureExtractor()
    template = "{{ raise_exception('The built-in template must replace this one.') }}"
    processor = VibeVoiceAsrProcessor(extractor, tokenizer, chat_template=template)
    processor.save_pretrained(folder)


def load_reference(
    folder: Path,
    dtype: torch.dtype = torch.float32,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> VibeVoiceAsrForConditionalGeneration:
    """Load a checkpoint of either layout as Transformers' model."""
    stored = json.loads((folder / "config.json").read_text())
    if stored["model_type"] == "vibevoice_asr":
        return VibeVoiceAsrForConditionalGeneration.from_pretrained(folder, dtype=dtype)

    settings = _marker_ids(tokenizer or AutoTokenizer.from_pretrained(folder))
    for kind in KINDS:
        encoder = stored[f"{kind}_tokenizer_config"]
        settings[f"{kind}_tokenizer_encoder_config"] = {
            "model_type": "vibevoice_acoustic_tokenizer_encoder",
            "depths": [int(depth) for depth in encoder["encoder_depths"].split("-")],
            "num_filters": encoder["encoder_n_filters"],
            "downsampling_ratios": encoder["encoder_ratios"][::-1],
            "rms_norm_eps": encoder["layernorm_eps"],
            "hidden_size": encoder["vae_dim"],
        }
    config = VibeVoiceAsrConfig(text_config=stored["decoder_config"], **settings)
    with torch.device("meta"):
        names = list(VibeVoiceAsrForConditionalGeneration(config).state_dict())
    weights: dict[str, torch.Tensor] = {}
    for shard in folder.glob("model*.safetensors"):
        weights |= load_file(shard)
    return VibeVoiceAsrForConditionalGeneration.from_pretrained(
        None,
        config=config,
        state_dict={name: weights[original_name(name)] for name in names},
        dtype=dtype,
    )
