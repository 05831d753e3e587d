# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A LoRA adapter for a miniature."""

import json

import torch
from safetensors.torch import save_file


def lora_flags(miniature, folder):
    """Flags that serve a random adapter as `tuned`. It spoils the transcript."""
    config = json.loads((miniature / "config.json").read_text())
    size = (config.get("text_config") or config["decoder_config"])["hidden_size"]
    generator = torch.Generator().manual_seed(0)
    layer = "base_model.model.model.language_model.layers.0.self_attn.o_proj"
    tensors = {
        f"{layer}.lora_{name}.weight": torch.randn(shape, generator=generator)
        for name, shape in (("A", (8, size)), ("B", (size, 8)))
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8}
    settings["target_modules"] = ["o_proj"]
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return ["--enable-lora", f"--lora-modules=tuned={folder}"]
