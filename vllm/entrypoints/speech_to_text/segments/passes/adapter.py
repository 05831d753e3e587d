# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a model that answers in passes must tell, to be served by this package."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, NamedTuple, cast

import numpy as np

from vllm.config import ModelConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.exceptions import VLLMValidationError
from vllm.inputs import PromptType
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces import SupportsTranscription
from vllm.multimodal.media.audio_limits import AudioLimits, OperatorLimits
from vllm.tokenizers import cached_tokenizer_from_config

from ..decoding.engine import Engine
from ..decoding.options import TranscriptionOptions
from ..decoding.parser import SegmentParser
from ..transcript.language import language_code
from ..transcript.segment import Segment

# Twice an hour of 48 kHz, 24-bit stereo WAV.
_FILE_MB = 2048
# For a model that does not say. Whisper's encoder with pooling, which many use.
_AUDIO_TOKENS_PER_SECOND = 25.0
# Any real answer fits this many times the tokens of ordinary speech, and a few more.
_TOKEN_MARGIN, _EXTRA_TOKENS = 4, 256


class Impression(NamedTuple):
    """What a model can tell of some audio without transcribing it."""

    language: str | None
    certainty: float
    """The probability that the audio is speech in that language."""
    has_speech: bool
    """False only if the model is sure that there is none."""


class PassAdapter(ABC):
    """A model's longest pass, its prompt, and how its answer becomes segments.

    The defaults come from the model's `SupportsTranscription` hooks.
    """

    tokens_per_second: ClassVar[float]
    """What the answer takes for ordinary speech."""
    writes_times: ClassVar[bool] = True
    """If not, its parser gives one segment, which is then divided into sentences."""
    fills_passes: ClassVar[bool] = False
    """Whether a pass has room for any speech, so that windows may be as long."""
    names_speakers: ClassVar[bool] = True
    """If not, they are found by their voices, and it must not write times either."""
    speaker_label: ClassVar[str | None] = None
    """The text with which the model names a speaker, with `{}` for the number."""
    stock_takes_hotwords: ClassVar[bool] = True

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.model_cls = cast(type[SupportsTranscription], get_model_cls(config))
        self.stt_config = self.model_cls.get_speech_to_text_config(config, "transcribe")
        self.tokenizer = cached_tokenizer_from_config(config)

    @property
    @abstractmethod
    def longest_audio_s(self) -> float:
        """The most audio that the model hears at once, whatever its context holds."""

    @abstractmethod
    def make_parser(self, seconds: float) -> SegmentParser:
        """A reader of the answer for so many seconds of audio."""

    @property
    def dense_tokens_per_second(self) -> float:
        """What the answer takes for dense speech, for which passes leave room."""
        return self.tokens_per_second

    @property
    def context_per_second(self) -> float:
        """The tokens that are planned for a second of audio and its answer."""
        return self.audio_tokens_per_second + self.dense_tokens_per_second

    @property
    def limits(self) -> AudioLimits:
        rate, operator = round(self.stt_config.sample_rate), OperatorLimits.from_env()
        return AudioLimits(rate, self.longest_audio_s, "the model", _FILE_MB, operator)

    @property
    def stock_formats(self) -> list[str]:
        """See `SegmentSource.stock_formats`."""
        formats = ["json", "text"]
        formats += ["verbose_json"] * self.model_cls.supports_segment_timestamp
        formats += ["diarized_json"] * self.model_cls.supports_diarized_transcription
        return formats

    @cached_property
    def audio_tokens_per_second(self) -> float:
        minute = self.model_cls.get_num_audio_tokens(60, self.stt_config, self.config)
        return minute / 60 if minute else _AUDIO_TOKENS_PER_SECOND

    def make_prompt(
        self, audio: np.ndarray, options: TranscriptionOptions | None = None
    ) -> PromptType:
        params = SpeechToTextParams(audio, self.stt_config, self.config)
        if options:
            params.language = self.check_language(options.language)
            params.request_prompt = options.prompt
            params.hotwords = options.hotwords
            params.extra_args = options.sampling_params.extra_args
        return self.model_cls.get_generation_prompt(params)

    def check_language(self, language: str | None) -> str | None:
        """The model's code for a language. Refuses one that the model lacks."""
        try:
            return self.model_cls.validate_language(language_code(language) or None)
        except ValueError as error:
            raise VLLMValidationError(str(error), parameter="language") from None

    def check_context(self, options: TranscriptionOptions) -> None:
        """Refuse a prompt or hotwords that would not stay text in the prompt."""
        context = f"{options.prompt}\n{options.hotwords or ''}"
        for token in self.tokenizer.get_added_vocab():
            if token and token in context:
                raise VLLMValidationError(
                    f"The prompt and hotwords must not hold the control token {token}.",
                    parameter="prompt",
                )

    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        """How much audio fits the context together with its answer."""
        second = np.zeros(round(self.stt_config.sample_rate), np.float32)
        prompt = cast(dict, self.make_prompt(second, options))
        ids = prompt.get("prompt_token_ids") or self.tokenizer.encode(prompt["prompt"])
        seconds = (self.config.max_model_len - len(ids)) / self.context_per_second
        if seconds < 1:
            raise VLLMValidationError(
                f"The prompt takes {len(ids)} tokens, which leaves too few of "
                f"{self.config.max_model_len} for the audio and its transcript. "
                "Shorten it, or raise --max-model-len.",
                parameter="prompt",
            )
        return min(seconds, self.longest_audio_s)

    def ample_tokens(self, seconds: float) -> int:
        """More than an answer for so many seconds needs, unless it loops."""
        return int(_TOKEN_MARGIN * self.tokens_per_second * seconds) + _EXTRA_TOKENS

    def most_tokens(self, seconds: float) -> int | None:
        """Where to stop an answer, for a parser that would not notice every loop."""
        return None

    def open_answer(self, segment: Segment) -> str:
        """The start of an answer whose first segment is left open after this text.

        It is needed only if the parser reports a segment as cut off.
        """
        raise NotImplementedError

    async def listen(self, engine: Engine, audio: np.ndarray) -> Impression:
        """Asked only of a model that writes no times. By default, it tells nothing."""
        return Impression(language=None, certainty=1, has_speech=True)
