# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Configs, defaults and weights, and how faulty ones are refused."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.model_executor.models import ModelRegistry
from vllm.transformers_utils.config import get_config

from .meta_model import meta_model


@pytest.fixture
def load(hf_checkpoint):
    def load(weights, **settings):
        with meta_model(ModelConfig(str(hf_checkpoint), **settings)) as model:
            return model.load_weights((k, v.to("meta")) for k, v in weights.items())

    return load


def test_names_as_they_are_in_memory_load_too(load, reference_model, hf_checkpoint):
    stored = load_file(hf_checkpoint / "model.safetensors")
    assert stored.keys() != reference_model.state_dict().keys()
    assert load(reference_model.state_dict()) == load(stored)


@pytest.mark.parametrize("decoder_shards", [True, False])
def test_encoder_only_instance_loads_the_tower(
    load, reference_model, decoder_shards, monkeypatch
):
    # No runner is started, so it does not matter that the CPU's would refuse.
    monkeypatch.setattr(VllmConfig, "_validate_model_runner", lambda self: None)
    weights = reference_model.state_dict()
    tower = {name for name in load(weights) if name.startswith("audio_tower.")}
    if not decoder_shards:
        weights = {k: v for k, v in weights.items() if "_encoder." in k or "modal" in k}
    assert load(weights, mm_encoder_only=True) == tower


@pytest.mark.parametrize(
    "name",
    [
        "lm_head.weight",
        "model.language_model.embed_tokens.weight",
        "model.language_model.layers.1.self_attn.k_proj.weight",
        "model.language_model.layers.0.self_attn.v_proj.bias",
        "model.language_model.layers.0.mlp.down_proj.weight",
        "model.semantic_connector.norm.weight",
        "model.acoustic_tokenizer.encoder.stages.6.1.ffn_gamma",
    ],
)
def test_missing_tensor_is_an_error(load, original_checkpoint, name):
    weights = load_file(original_checkpoint / "model.safetensors")
    del weights[name]
    with pytest.raises(ValueError, match=f"lacks.*{name.split('.')[-1]}"):
        load(weights)


@pytest.mark.parametrize(
    "name",
    [
        "model.prediction_head.weight",
        "model.prediction_head.bias",
        "model.acoustic_connector.norm.bias",
        "model.acoustic_tokenizer.encoder.stages.6.2.gamma",
        "model.language_model.layers.0.self_attn.o_proj.bias",
    ],
)
def test_unknown_tensor_is_an_error(load, original_checkpoint, name):
    weights = load_file(original_checkpoint / "model.safetensors")
    with pytest.raises(ValueError, match="unknown tensors|no module or parameter"):
        load({**weights, name: torch.zeros(128)})


def edited(checkpoint, folder, **changes):
    config = json.loads((checkpoint / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return str(folder)


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [
        ("VibeVoiceForConditionalGeneration", "text-to-speech"),
        ("VibeVoiceStreamingForConditionalGenerationInference", "text-to-speech"),
    ],
)
def test_relatives_are_refused(original_checkpoint, tmp_path, architecture, reason):
    with pytest.raises(ValueError, match=reason):
        ModelConfig(edited(original_checkpoint, tmp_path, architectures=[architecture]))


@pytest.mark.parametrize("layout", ["original_checkpoint", "hf_checkpoint"])
@pytest.mark.parametrize(
    ("changes", "way_out"),
    [
        (
            {"vibevoice_decoder_model_path": "decoder-awq"},
            "'decoder-awq'.*Save the decoder's tensors with the others",
        ),
        (
            {"quantization_config": {"quant_method": "bitsandbytes"}},
            "pip install vllm-bnb-plugin",
        ),
    ],
    ids=["split-awq", "bitsandbytes"],
)
def test_unreadable_quantised_copy_is_refused_with_the_way_out(
    request, layout, tmp_path, hf_checkpoint, changes, way_out
):
    if "plugin" in way_out and "bitsandbytes" in QUANTIZATION_METHODS:
        pytest.skip("the plugin is installed")
    folder = edited(request.getfixturevalue(layout), tmp_path, **changes)
    with pytest.raises(ValueError, match=f"{way_out}.*--quantization fp8_per_tensor"):
        ModelConfig(folder, tokenizer=str(hf_checkpoint))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float8_e4m3fn])
def test_quantised_encoder_is_an_error(load, original_checkpoint, dtype):
    weights = load_file(original_checkpoint / "model.safetensors")
    name = "model.acoustic_connector.fc1.weight"
    with pytest.raises(ValueError, match="fc1.weight.*without the encoders"):
        load({**weights, name: weights[name].to(dtype)})


def test_merged_fine_tune_is_recognised(original_checkpoint, hf_checkpoint, tmp_path):
    saved_as = ["VibeVoiceASRForConditionalGeneration"]
    folder = edited(original_checkpoint, tmp_path, architectures=saved_as)
    config = ModelConfig(folder, tokenizer=str(hf_checkpoint))
    assert config.architecture == "VibeVoiceForASRTraining"
    assert config.tokenizer == str(hf_checkpoint)


def test_config_survives_saving(original_checkpoint, tmp_path):
    config = get_config(original_checkpoint, trust_remote_code=False)
    config.save_pretrained(tmp_path)
    again = get_config(tmp_path, trust_remote_code=False)
    for name in config.sub_configs:
        assert getattr(again, name).to_dict() == getattr(config, name).to_dict()


def test_defaults_give_way_to_the_operator(hf_checkpoint):
    config = ModelConfig(str(hf_checkpoint))
    assert config.get_diff_sampling_param() == {"temperature": 0, "max_tokens": 40960}
    assert config.original_max_model_len == -1

    config = ModelConfig(
        str(hf_checkpoint),
        max_model_len=900,
        override_generation_config={"temperature": 0.3},
    )
    assert config.get_diff_sampling_param() == {"temperature": 0.3, "max_tokens": 900}
    assert config.original_max_model_len == 900


def test_plugin_that_replaces_the_model_is_named(
    original_checkpoint, hf_checkpoint, tmp_path, monkeypatch, caplog_vllm
):
    from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM

    monkeypatch.setattr(ModelRegistry, "models", dict(ModelRegistry.models))
    shutil.copy(original_checkpoint / "config.json", tmp_path)
    ModelConfig(str(tmp_path), tokenizer=str(hf_checkpoint))
    assert "plugin" not in caplog_vllm.text

    class VibeVoiceForCausalLM(Qwen3ForCausalLM):
        pass

    from vllm.model_executor.models.registry import _try_inspect_model_cls

    ModelRegistry.register_model("VibeVoiceForASRTraining", VibeVoiceForCausalLM)
    _try_inspect_model_cls.cache_clear()
    ModelConfig(str(tmp_path), tokenizer=str(hf_checkpoint))
    assert (
        "replaced vLLM's own VibeVoice-ASR with VibeVoiceForCausalLM"
        in caplog_vllm.text
    )


@pytest.mark.parametrize(
    ("dtype", "asked", "expected"),
    [
        ("float32", None, torch.float32),
        ("float16", None, torch.float32),
        ("bfloat16", "float32", torch.float32),
        ("bfloat16", "bfloat16", torch.bfloat16),
    ],
)
def test_encoder_dtype(hf_checkpoint, dtype, asked, expected):
    overrides = {"audio_encoder_dtype": asked}
    config = ModelConfig(str(hf_checkpoint), dtype=dtype, hf_overrides=overrides)
    with meta_model(config) as model:
        assert {p.dtype for p in model.audio_tower.parameters()} == {expected}
