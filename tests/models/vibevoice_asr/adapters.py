# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A LoRA adapter, as Microsoft's fine-tuning script saves it."""

import json

import torch
from safetensors.torch import save_file

RANK, ALPHA = 16, 32


def save_adapter(model, folder):
    """Write a random adapter, merge it into `model`, and return that."""
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, layer in model.named_modules():
        if "language_model" in name and name.endswith("_proj"):
            a = 0.05 * torch.randn(RANK, layer.in_features, generator=generator)
            b = 0.1 * torch.randn(layer.out_features, RANK, generator=generator)
            layer.weight.data += ALPHA / RANK * b @ a
            tensors[f"base_model.model.{name}.lora_A.weight"] = a
            tensors[f"base_model.model.{name}.lora_B.weight"] = b
    assert min(tensors).startswith("base_model.model.model.language_model.layers.0.")
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = sorted({name.split(".")[-3] for name in tensors})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA}
    config["target_modules"] = targets
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return model
