# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Inference-only VibeVoice-ASR, in Microsoft's original layout or the -HF one.

An audio tower turns a recording into 7.5 embeddings a second, and a Qwen2
decoder reads them and writes who said what, and when, as JSON.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, cast

import torch
from torch import nn

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.platforms import current_platform
from vllm.sequence import IntermediateTensors
from vllm.utils.tensor_schema import TensorSchema, TensorShape
from vllm.utils.torch_utils import set_default_torch_dtype

from ..interfaces import (
    MultiModalEmbeddings,
    SupportsEagle,
    SupportsEagle3,
    SupportsLoRA,
    SupportsMultiModal,
    SupportsPP,
)
from ..module_mapping import MultiModelKeys
from ..qwen3 import Qwen3ForCausalLM
from ..utils import AutoWeightsLoader, init_vllm_registered_model, maybe_prefix
from .encoder.backends import choose_kernels
from .encoder.served import ServedAudioTower
from .processing import (
    AUDIO_PLACEHOLDER,
    VibeVoiceAsrDummyInputsBuilder,
    VibeVoiceAsrMultiModalProcessor,
    VibeVoiceAsrProcessingInfo,
)
from .tower import VibeVoiceAsrAudioTower
from .transcription import VibeVoiceAsrTranscription
from .weights import WEIGHTS_MAPPER, check_tower_weight, check_weights


class VibeVoiceAsrAudioInputs(TensorSchema):
    """Dimensions:
    - b: Number of items
    - t: Number of samples, which differs between items
    """

    input_values: Annotated[
        torch.Tensor | list[torch.Tensor], TensorShape("b", "t", dynamic_dims={"t"})
    ]
    context_frames: Annotated[torch.Tensor | None, TensorShape("b")]
    """How many of an item's first frames are only left context for the rest."""


def _encoder_dtype(config: ModelConfig) -> torch.dtype:
    asked = getattr(config.hf_config, "audio_encoder_dtype", None)
    if asked is None:
        dtype = cast(torch.dtype, config.dtype)
        return VibeVoiceAsrAudioTower.dtype_for(dtype, current_platform.device_type)
    if asked not in ("float32", "bfloat16"):
        raise ValueError(f"audio_encoder_dtype is float32 or bfloat16, not {asked!r}.")
    return getattr(torch, asked)


class VibeVoiceAsrBase(
    nn.Module,
    SupportsMultiModal,
    SupportsPP,
    SupportsLoRA,
    SupportsEagle,
    SupportsEagle3,
):
    """The tower and the decoder, whatever the prompt is."""

    hf_to_vllm_mapper = WEIGHTS_MAPPER
    # vLLM runs Qwen2 decoders on its Qwen3 class.
    packed_modules_mapping = Qwen3ForCausalLM.packed_modules_mapping
    supports_encoder_tp_data = True

    @classmethod
    def get_placeholder_str(cls, modality: str, i: int) -> str | None:
        if modality.startswith("audio"):
            return AUDIO_PLACEHOLDER
        raise ValueError(f"VibeVoice-ASR takes audio, not {modality}.")

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        model_config = vllm_config.model_config
        self.config = config = model_config.hf_config
        self.dtype = model_config.dtype
        self._has_weights = False

        with (
            self._mark_tower_model(vllm_config, "audio"),
            set_default_torch_dtype(_encoder_dtype(model_config)),
        ):
            self.audio_tower = ServedAudioTower(
                config.acoustic_tokenizer_encoder_config,
                config.semantic_tokenizer_encoder_config,
                config.text_config.hidden_size,
            )
        with self._mark_language_model(vllm_config):
            language_model = init_vllm_registered_model(
                vllm_config=vllm_config,
                hf_config=config.text_config,
                prefix=maybe_prefix(prefix, "language_model"),
                architectures=["Qwen2ForCausalLM"],
            )
            self.language_model = cast(Qwen3ForCausalLM, language_model)
        self.make_empty_intermediate_tensors = (
            self.language_model.make_empty_intermediate_tensors
        )

    def _parse_and_validate_audio_input(
        self, **kwargs: object
    ) -> VibeVoiceAsrAudioInputs | None:
        if (input_values := kwargs.get("input_values")) is None:
            return None
        return VibeVoiceAsrAudioInputs(
            input_values=input_values, context_frames=kwargs.get("context_frames")
        )

    def embed_multimodal(self, **kwargs: object) -> MultiModalEmbeddings:
        audio = self._parse_and_validate_audio_input(**kwargs)
        if audio is None:
            return []
        items = self.audio_tower.embed(list(audio.input_values))
        if audio.context_frames is not None:
            contexts = audio.context_frames.tolist()
            items = [item[context:] for item, context in zip(items, contexts)]
        # Copies, or the encoder cache would keep a whole batch alive for one item.
        return tuple(item.to(self.dtype, copy=True) for item in items)

    def forward(
        self,
        input_ids: torch.Tensor | None,
        positions: torch.Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: torch.Tensor | None = None,
        **kwargs: object,
    ) -> torch.Tensor | IntermediateTensors:
        return self.language_model(
            input_ids, positions, intermediate_tensors, inputs_embeds
        )

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor | None:
        return self.language_model.compute_logits(hidden_states)

    def get_mm_mapping(self) -> MultiModelKeys:
        return MultiModelKeys.from_string_field(
            language_model="language_model", tower_model="audio_tower"
        )

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        names = set()

        def recorded() -> Iterator[tuple[str, torch.Tensor]]:
            for name, tensor in self.hf_to_vllm_mapper.apply(weights):
                check_tower_weight(name, tensor)
                names.add(name)
                yield name, tensor

        loaded = AutoWeightsLoader(self).load_weights(recorded())
        # Later calls are updates to a running model, and may be partial.
        if not self._has_weights:
            check_weights(self, names, self.packed_modules_mapping)
        return loaded

    def process_weights_after_loading(self) -> None:
        if not self._has_weights:
            choose_kernels(self.audio_tower, self.config)
        self._has_weights = True


@MULTIMODAL_REGISTRY.register_processor(
    VibeVoiceAsrMultiModalProcessor,
    info=VibeVoiceAsrProcessingInfo,
    dummy_inputs=VibeVoiceAsrDummyInputsBuilder,
)
class VibeVoiceAsrForConditionalGeneration(VibeVoiceAsrBase, VibeVoiceAsrTranscription):
    pass
