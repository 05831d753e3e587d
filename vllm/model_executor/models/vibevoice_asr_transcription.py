# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the speech-to-text routes ask of VibeVoice-ASR."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from vllm.config import ModelConfig, SpeechToTextConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TokensPrompt
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.renderers.hf import safe_apply_chat_template
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.transformers_utils.processors.vibevoice_asr import (
    VibeVoiceAsrAudioProcessor,
    get_audio_limits,
)

from .interfaces import DiarizedTranscriptionSegment, SupportsTranscription
from .interfaces_segments import Segment
from .vibevoice_asr_answer import write_into_text, write_until_speaker
from .vibevoice_asr_parser import VibeVoiceAsrSegmentParser

MAX_CONTEXT_CHARACTERS = 16_000


class VibeVoiceAsrTranscription(SupportsTranscription):
    """Also implements the two interfaces of `interfaces_segments`."""

    supports_diarized_transcription = True
    transcript_tokens_per_second: ClassVar[float] = 5

    # The model has no language switch: it detects the language.
    supported_languages: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def validate_language(cls, language: str | None) -> str | None:
        return language

    @classmethod
    def get_speech_to_text_config(
        cls, model_config: ModelConfig, task_type: str
    ) -> SpeechToTextConfig:
        processor = VibeVoiceAsrAudioProcessor.from_model_config(model_config)
        # vLLM's own chunking would number the speakers anew in each piece.
        return SpeechToTextConfig(
            sample_rate=processor.sampling_rate, max_audio_clip_s=None
        )

    @classmethod
    def get_audio_limits(cls, model_config: ModelConfig) -> AudioLimits:
        return get_audio_limits(model_config)

    @classmethod
    def get_segment_parser(cls, duration_s: float) -> VibeVoiceAsrSegmentParser:
        return VibeVoiceAsrSegmentParser(duration_s)

    @classmethod
    def parse_diarized_transcript(
        cls, text: str, model_config: ModelConfig
    ) -> list[DiarizedTranscriptionSegment]:
        parser = cls.get_segment_parser(cls.get_audio_limits(model_config).longest()[0])
        return [
            DiarizedTranscriptionSegment(s.start, s.end, s.speaker or "", s.text)
            for s in parser.feed(text) + parser.finish()
            if isinstance(s, Segment)
        ]

    @classmethod
    def get_num_audio_tokens(
        cls,
        audio_duration_s: float,
        stt_config: SpeechToTextConfig,
        model_config: ModelConfig,
    ) -> int:
        processor = VibeVoiceAsrAudioProcessor.from_model_config(model_config)
        return processor.num_frames(
            math.ceil(audio_duration_s * stt_config.sample_rate)
        )

    @classmethod
    def get_answer_until_speaker(
        cls, segments: Sequence[Segment], start: float, end: float
    ) -> str:
        return write_until_speaker(segments, start, end)

    @classmethod
    def get_answer_into_text(cls, segment: Segment) -> str:
        return write_into_text(segment)

    @classmethod
    def get_generation_prompt(cls, stt_params: SpeechToTextParams) -> TokensPrompt:
        """The prompt that chat gives for the same audio and context."""
        texts = (stt_params.request_prompt, stt_params.hotwords)
        context = "\n".join(text.strip() for text in texts if text and text.strip())
        if len(context) > MAX_CONTEXT_CHARACTERS:
            raise VLLMValidationError(
                f"The prompt, hotwords and keywords have {len(context)} characters "
                f"together, and the limit is {MAX_CONTEXT_CHARACTERS}.",
                parameter="prompt",
            )
        tokenizer = cached_tokenizer_from_config(stt_params.model_config)
        for token in tokenizer.get_added_vocab():
            if token in context:
                raise VLLMValidationError(
                    f"The prompt and hotwords must not hold the control token {token}.",
                    parameter="prompt",
                )

        parts = [{"type": "audio"}, {"type": "text", "text": context}]
        ids = safe_apply_chat_template(
            stt_params.model_config,
            tokenizer,
            [{"role": "user", "content": parts}],
            add_generation_prompt=True,
            text_is_context=True,
        )
        audio = (stt_params.audio, stt_params.stt_config.sample_rate)
        return TokensPrompt(prompt_token_ids=ids, multi_modal_data={"audio": audio})
