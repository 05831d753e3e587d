# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Inference-only VibeVoice-ASR, in Microsoft's original layout or the -HF one.

An audio tower turns a recording into 7.5 embeddings a second, and a Qwen2
decoder reads them and writes who said what, and when, as JSON.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, cast

import torch
from torch import nn
from vllm.compilation.decorators import (
    should_torch_compile_mm_encoder,
    support_torch_compile,
)
from vllm.config import ModelConfig, VllmConfig
from vllm.distributed import get_tp_group
from vllm.sequence import IntermediateTensors
from vllm.utils.math_utils import cdiv
from vllm.utils.tensor_schema import TensorSchema, TensorShape
from vllm.utils.torch_utils import set_default_torch_dtype

from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.platforms import current_platform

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
from .encoder import (
    AudioBatch,
    EncoderConfig,
    VibeVoiceAsrAudioTower,
    VibeVoiceAsrBlock,
)
from .encoder.startup import choose_kernels
from .processing import (
    AUDIO_PLACEHOLDER,
    VibeVoiceAsrDummyInputsBuilder,
    VibeVoiceAsrMultiModalProcessor,
    VibeVoiceAsrProcessingInfo,
)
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


@cache
def _compiled_block_class(width: int) -> type[VibeVoiceAsrBlock]:
    """A class for each width, as vLLM stores compiled code by class and method name."""

    def forward(self: VibeVoiceAsrBlock, x: torch.Tensor) -> torch.Tensor:
        return VibeVoiceAsrBlock.forward(self, x)

    name = f"VibeVoiceAsrBlock{width}"
    forward.__qualname__ = f"{name}.forward"
    is_compiled = property(lambda self: not self.do_not_compile)
    members = {"forward": forward, "is_compiled": is_compiled}
    return support_torch_compile(
        dynamic_arg_dims={"x": 0},
        enable_if=should_torch_compile_mm_encoder,
        is_encoder=True,
    )(type(name, (VibeVoiceAsrBlock,), members))


def _make_block(config: EncoderConfig, width: int) -> VibeVoiceAsrBlock:
    if width > VibeVoiceAsrBlock.MAX_COMPILED_WIDTH:
        return VibeVoiceAsrBlock(config, width)
    return _compiled_block_class(width)(config=config, width=width)


def _encoder_dtype(config: ModelConfig) -> torch.dtype:
    asked = getattr(config.hf_config, "audio_encoder_dtype", None)
    if asked is None:
        device_type = current_platform.device_type
        return VibeVoiceAsrAudioTower.dtype_for(
            cast(torch.dtype, config.dtype), device_type
        )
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
    """The tower and the decoder, which the Streaming checkpoints have too."""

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
        mm_config = model_config.get_multimodal_config()
        self.share_encoding = mm_config.mm_encoder_tp_mode == "data"
        self._has_weights = False

        with (
            self._mark_tower_model(vllm_config, "audio"),
            set_default_torch_dtype(_encoder_dtype(model_config)),
        ):
            self.audio_tower = VibeVoiceAsrAudioTower(
                config.acoustic_tokenizer_encoder_config,
                config.semantic_tokenizer_encoder_config,
                config.text_config.hidden_size,
                _make_block,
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

    def _encode_shared(self, batch: AudioBatch) -> torch.Tensor:
        """Give each tensor rank an equal span of frames, even of one recording."""
        group = get_tp_group()
        size = cdiv(len(batch.frames), group.world_size)
        span = batch.frames[group.rank_in_group * size :][:size]
        share = self.audio_tower(batch, span).to(self.dtype)
        share = nn.functional.pad(share, (0, 0, 0, size - len(span)))
        return group.all_gather(share, dim=0)[: len(batch.frames)]

    def embed_multimodal(self, **kwargs: object) -> MultiModalEmbeddings:
        audio = self._parse_and_validate_audio_input(**kwargs)
        if audio is None:
            return []
        batch = AudioBatch(list(audio.input_values), self.audio_tower.hop_length)
        encode = self._encode_shared if self.share_encoding else self.audio_tower
        items = encode(batch).split(batch.lengths)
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
