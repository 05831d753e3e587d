# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where VibeVoice-ASR's tensors go, and the check that all of them came."""

from collections.abc import Mapping

import regex as re
import torch
from torch import nn

from ..utils import WeightsMapper

_KIND = r"^(?:model\.)?(acoustic|semantic)"
_MAX_STAGES = 16

_ORIGINAL_STAGES = ["stem", *(f"conv_layers.{i}" for i in range(_MAX_STAGES))]
_ENCODER = r"audio_tower.\1_encoder."

WEIGHTS_MAPPER = WeightsMapper(
    orig_to_new_regex={
        # microsoft/VibeVoice-ASR. Its waveform decoder is for text-to-speech.
        re.compile(rf"{_KIND}_tokenizer\.decoder\."): None,
        re.compile(rf"{_KIND}_tokenizer\.encoder\."): _ENCODER,
        re.compile(rf"{_KIND}_connector\."): r"audio_tower.\1_connector.",
        # microsoft/VibeVoice-ASR-HF, as it is stored or as it is in memory.
        re.compile(rf"{_KIND}_tokenizer_encoder\."): _ENCODER,
        re.compile(r"^(?:model\.)?multi_modal_projector\.([a-z]+)_"): (
            r"audio_tower.\1_connector."
        ),
    },
    orig_to_new_substr={
        # The decoder of either layout. These rules apply in turn, and are plain
        # strings because compressed-tensors renames its `re:` patterns only by those.
        "model.language_model": "language_model.model",
        "language_model.model.model": "language_model.model",
        "language_model.model.lm_head": "language_model.lm_head",
        "language_model.layers": "language_model.model.layers",
        "language_model.embed_tokens": "language_model.model.embed_tokens",
        # The original layout's encoders.
        **{
            f".downsample_layers.{i}.0.": f".{stage}."
            for i, stage in enumerate(_ORIGINAL_STAGES)
        },
        **{
            f".stages.{i}.": f".{stage}.stage."
            for i, stage in enumerate(_ORIGINAL_STAGES)
        },
        ".mixer.conv.conv.conv.": ".mixer.conv.",
        ".head.conv.conv.": ".head.conv.",
        "_connector.linear_": "_connector.fc",
    },
    orig_to_new_prefix={
        "model.lm_head": "language_model.lm_head",
        "lm_head": "language_model.lm_head",
    },
)


def _stored_as(module: str, packed: Mapping[str, list[str]]) -> list[str]:
    parent, _, leaf = module.rpartition(".")
    return [f"{parent}.{part}" for part in packed.get(leaf, [leaf])]


def check_tower_weight(name: str, tensor: torch.Tensor) -> None:
    """Refuse a quantised tensor of the audio tower, which would load unscaled."""
    is_quantized = not tensor.is_floating_point() or tensor.itemsize < 2
    if is_quantized and name.startswith("audio_tower."):
        raise ValueError(
            f"The checkpoint stores {name} as {tensor.dtype}, but only the decoder "
            "may be quantised. Quantise it again without the encoders and connectors."
        )


def check_weights(
    model: nn.Module, loaded: set[str], packed: Mapping[str, list[str]]
) -> None:
    """Refuse a checkpoint that lacks a tensor, or has a bias that the model lacks.

    vLLM's loader lets both pass for the decoder, which then answers wrongly.

    Args:
        model: The model, whose layers on other pipeline stages have no parameters.
        loaded: The checkpoint's names, after `WEIGHTS_MAPPER`.
        packed: The checkpoint's layers behind each fused layer.

    """
    missing, unknown = set(), set()
    seen: set[nn.Parameter] = set()
    loaded_layers = {name.rpartition(".")[0] for name in loaded}
    for prefix, module in model.named_modules():
        parameters = dict(module.named_parameters(recurse=False))
        # A tied head is stored once, and attention's scales are optional.
        own = {name for name, value in parameters.items() if value not in seen}
        seen.update(parameters.values())
        if not own or prefix.endswith(".attn"):
            continue
        for layer in _stored_as(prefix, packed):
            if getattr(module, "quant_config", None) is not None:
                # Which tensors a layer has is then up to the quantisation method.
                missing |= {layer} - loaded_layers
                continue
            missing |= {f"{layer}.{name}" for name in own} - loaded
            if "bias" not in own:
                unknown |= {f"{layer}.bias"} & loaded

    if missing:
        raise ValueError(f"The checkpoint lacks these tensors: {sorted(missing)}")
    if unknown:
        raise ValueError(f"The checkpoint has unknown tensors: {sorted(unknown)}")
