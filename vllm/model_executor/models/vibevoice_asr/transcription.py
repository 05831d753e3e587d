# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the speech-to-text routes ask of VibeVoice-ASR."""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

from vllm.config import ModelConfig, SpeechToTextConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TokensPrompt
from vllm.renderers.hf import safe_apply_chat_template
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.transformers_utils.processors.vibevoice_asr import VibeVoiceAsrAudioProcessor

from ..interfaces import (
    DiarizedTranscriptionSegment,
    StreamingDiarizedTranscriptParser,
    StreamingTranscriptionPostProcessor,
    SupportsTranscription,
)
from .answer import AnswerReader

MAX_CONTEXT_CHARACTERS = 16_000


class _DiarizedParser(StreamingDiarizedTranscriptParser):
    def __init__(
        self, model_cls: type[SupportsTranscription], model_config: ModelConfig
    ) -> None:
        super().__init__(model_cls, model_config)
        self._reader = AnswerReader()

    def process_delta(
        self, text_delta: str, finished: bool
    ) -> Iterator[DiarizedTranscriptionSegment]:
        return self._reader.read(text_delta, finished)


class _WordsOnly(StreamingTranscriptionPostProcessor):
    def __init__(self) -> None:
        self._reader = AnswerReader()
        self._space = ""

    def process_delta(self, text_delta: str, finished: bool) -> str:
        words = ""
        for segment in self._reader.read(text_delta, finished):
            words += self._space + segment.text
            self._space = " "
        return words


class VibeVoiceAsrTranscription(SupportsTranscription):
    supports_diarized_transcription = True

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
            sample_rate=processor.sampling_rate,
            max_audio_clip_s=None,
            audio_resample_method="soxr",
        )

    @classmethod
    def post_process_output(cls, text: str, model_config: ModelConfig) -> str:
        return _WordsOnly().process_delta(text, finished=True)

    @classmethod
    def get_streaming_post_processor_cls(cls) -> type[_WordsOnly]:
        return _WordsOnly

    @classmethod
    def parse_diarized_transcript(
        cls, text: str, model_config: ModelConfig
    ) -> list[DiarizedTranscriptionSegment]:
        return list(_DiarizedParser(cls, model_config).process_delta(text, True))

    @classmethod
    def get_streaming_diarized_parser_cls(cls) -> type[_DiarizedParser]:
        return _DiarizedParser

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
    def get_generation_prompt(cls, stt_params: SpeechToTextParams) -> TokensPrompt:
        """The prompt that chat gives for the same audio and context."""
        if stt_params.task_type == "translate" or stt_params.to_language:
            raise VLLMValidationError("This model does not do translation.")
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
