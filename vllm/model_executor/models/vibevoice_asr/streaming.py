# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Inference-only VibeVoice-ASR-Streaming.

It has VibeVoice-ASR's tower and decoder. Each window of about three seconds is
encoded alone, and the decoder writes who said what in it before the next comes.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, cast

import numpy as np
from transformers import BatchFeature, TokenizersBackend

from vllm.config import ModelConfig, SpeechToTextConfig
from vllm.config.multimodal import MultiModalDummyOptions
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.inputs import MultiModalDataDict, TokensPrompt
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.inputs import MultiModalFieldConfig, MultiModalKwargsItems
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.multimodal.parse import MultiModalDataItems
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    PromptReplacement,
    PromptUpdate,
)
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.transformers_utils.processors.vibevoice_asr_streaming import (
    VibeVoiceAsrStreamingAudioProcessor,
)

from ..interfaces import SupportsTranscription
from ..interfaces_live import SupportsLiveTranscription
from .limits import get_audio_limits
from .model import VibeVoiceAsrBase
from .processing import AUDIO_PLACEHOLDER, VibeVoiceAsrProcessingInfo
from .streaming_format import VibeVoiceAsrStreamingFormat


class VibeVoiceAsrStreamingProcessingInfo(VibeVoiceAsrProcessingInfo):
    def get_audio_processor(self) -> VibeVoiceAsrStreamingAudioProcessor:
        config = self.ctx.model_config
        return VibeVoiceAsrStreamingAudioProcessor.from_model_config(config)

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        return {"audio": self.get_audio_processor().window_frames}


class VibeVoiceAsrStreamingDummyInputsBuilder(
    BaseDummyInputsBuilder[VibeVoiceAsrStreamingProcessingInfo]
):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return AUDIO_PLACEHOLDER * mm_counts.get("audio", 0)

    def get_dummy_mm_data(
        self,
        seq_len: int,
        mm_counts: Mapping[str, int],
        mm_options: MultiModalDummyOptions,
    ) -> MultiModalDataDict:
        audios = self._get_dummy_audios(
            length=self.info.get_audio_processor().window_samples,
            num_audios=mm_counts.get("audio", 0),
            overrides=mm_options.get("audio"),
        )
        return {"audio": audios}


class VibeVoiceAsrStreamingMultiModalProcessor(
    BaseMultiModalProcessor[VibeVoiceAsrStreamingProcessingInfo]
):
    def _call_hf_processor(
        self, hf_data: Mapping[str, object], hf_kwargs: Mapping[str, object]
    ) -> BatchFeature:
        processor = self.info.get_audio_processor()
        audios = cast(Sequence[np.ndarray], hf_data["audio"])
        return BatchFeature({"input_values": [processor(audio) for audio in audios]})

    def _get_mm_fields_config(
        self, hf_inputs: BatchFeature, hf_processor_mm_kwargs: Mapping[str, object]
    ) -> Mapping[str, MultiModalFieldConfig]:
        return {"input_values": MultiModalFieldConfig.batched("audio")}

    def _get_prompt_updates(
        self,
        mm_items: MultiModalDataItems,
        hf_processor_mm_kwargs: Mapping[str, object],
        out_mm_kwargs: MultiModalKwargsItems,
    ) -> Sequence[PromptUpdate]:
        frame = [self.info.get_frame_token_id()]
        frames = self.info.get_audio_processor().window_frames
        return [PromptReplacement("audio", frame, frame * frames)]


@MULTIMODAL_REGISTRY.register_processor(
    VibeVoiceAsrStreamingMultiModalProcessor,
    info=VibeVoiceAsrStreamingProcessingInfo,
    dummy_inputs=VibeVoiceAsrStreamingDummyInputsBuilder,
)
class VibeVoiceAsrStreamingForConditionalGeneration(
    VibeVoiceAsrBase, SupportsTranscription, SupportsLiveTranscription
):
    # It was not trained on chat's prompt.
    supports_transcription_only = True
    # The model has no language switch: it detects the language.
    supported_languages: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def validate_language(cls, language: str | None) -> str | None:
        return language

    @classmethod
    def get_speech_to_text_config(
        cls, model_config: ModelConfig, task_type: str
    ) -> SpeechToTextConfig:
        processor = VibeVoiceAsrStreamingAudioProcessor.from_model_config(model_config)
        return SpeechToTextConfig(
            sample_rate=processor.sampling_rate, max_audio_clip_s=None
        )

    @classmethod
    def get_audio_limits(cls, model_config: ModelConfig) -> AudioLimits:
        return get_audio_limits(model_config)

    @classmethod
    def get_live_format(cls, model_config: ModelConfig) -> VibeVoiceAsrStreamingFormat:
        tokenizer = cast(TokenizersBackend, cached_tokenizer_from_config(model_config))
        processor = VibeVoiceAsrStreamingAudioProcessor.from_model_config(model_config)
        return VibeVoiceAsrStreamingFormat(tokenizer.backend_tokenizer, processor)

    @classmethod
    def get_generation_prompt(cls, stt_params: SpeechToTextParams) -> TokensPrompt:
        """The prompt of a session's first window."""
        format = cls.get_live_format(stt_params.model_config)
        header = format.get_header(
            stt_params.request_prompt or "", stt_params.hotwords or ""
        )
        return TokensPrompt(
            prompt_token_ids=header + format.window_token_ids,
            multi_modal_data={"audio": (stt_params.audio, format.sample_rate)},
        )
