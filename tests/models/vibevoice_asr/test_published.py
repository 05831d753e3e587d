# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The published configs and lists of tensors, in both layouts."""

import pytest
import torch

from vllm.config import ModelConfig
from vllm.model_executor.models.vibevoice_asr.tower import get_left_context

from . import published
from .meta_model import meta_model, meta_tensors
from .published import published_hf as published_hf


@pytest.mark.parametrize("repo", ["VibeVoice-ASR", "VibeVoice-ASR-HF"])
def test_every_published_tensor_is_accounted_for(repo, tmp_path, published_hf):
    published.copy_files(repo, ["config.json"], tmp_path)
    config = ModelConfig(str(tmp_path), tokenizer=str(published_hf))
    assert (config.dtype, config.max_model_len) == (torch.bfloat16, 131072)
    assert config.override_generation_config["eos_token_id"] == [151645, 151643]
    assert get_left_context(config.hf_config.acoustic_tokenizer_encoder_config) == 58

    shapes = published.weight_shapes(repo)
    with meta_model(config) as model:
        loaded = model.load_weights(meta_tensors(shapes))
    assert loaded >= dict(model.named_parameters()).keys()
    used = [shape for name, shape in shapes.items() if "tokenizer.decoder." not in name]
    assert len(used) == 901
    stored = sum(torch.Size(shape).numel() for shape in used)
    assert stored == sum(parameter.numel() for parameter in model.parameters())


def test_published_bitnet_is_refused(tmp_path):
    published.copy_files("VibeVoice-ASR-BitNet", ["config.json"], tmp_path)
    with pytest.raises(ValueError, match="quantiser"):
        ModelConfig(str(tmp_path))
