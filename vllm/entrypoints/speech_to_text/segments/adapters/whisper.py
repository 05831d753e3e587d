# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whisper, which hears 30 s at a time, and names no speakers.

It is asked for its words alone, as for a plain request. It can also write times
between them, but only under rules for sampling that vLLM does not have. Without those
it leaves most times out, and skips or cuts short whole sentences.
"""

from contextlib import aclosing
from typing import cast

import numpy as np
import regex as re
from vllm.config import ModelConfig, VllmConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.engine.protocol import EngineClient
from vllm.exceptions import GenerationError, VLLMValidationError
from vllm.inputs import PromptType
from vllm.sampling_params import SamplingParams

from ..decoding.engine import Engine
from ..decoding.parser import SegmentParser, Word
from ..options import TranscriptionOptions
from ..passes.adapter import PassAdapter
from ..passes.source import PassSource
from ..transcript.segment import Segment
from ..transcript.words import printable

ARCHITECTURE = "WhisperForConditionalGeneration"

# A word, once it is known to be whole. Unspaced scripts go by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}"
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|\S+?(?=[\s{_UNSPACED}]))")
_TIME = re.compile(r"<\|[\d.]+\|>")


class WhisperParser(SegmentParser):
    """The whole answer is one segment, which lasts as long as the audio."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._text = self._unread = ""
        self._offset = 0

    def feed(self, text: str) -> list[Word | Segment]:
        events: list[Word | Segment] = []
        self._unread += text
        while match := _WORD.match(self._unread):
            events += self._take(match.end())
        return events

    def stop(self) -> list[Word | Segment]:
        self.complete = True
        return self.finish()

    def finish(self) -> list[Word | Segment]:
        events: list[Word | Segment] = [*self._take(len(self._unread))]
        if text := self._text:
            events.append(Segment(0, self._seconds, None, text, self._offset))
        self._text = ""
        return events

    def _take(self, length: int) -> list[Word]:
        piece, self._unread = self._unread[:length], self._unread[length:]
        self._offset += length
        if not (word := printable(_TIME.sub(" ", piece))):
            return []
        word = " " * (bool(self._text) and piece[0].isspace()) + word
        self._text += word
        return [Word(word, self._offset, self._seconds)]


class WhisperAdapter(PassAdapter):
    tokens_per_second = 5
    writes_times = False
    fills_passes = True
    stock_takes_hotwords = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        settings = config.try_get_generation_config()
        self._is_english_only = settings.get("is_multilingual") is False

    @property
    def longest_audio_s(self) -> float:
        return cast(float, self.stt_config.max_audio_clip_s)

    def longest_pass_s(
        self, options: TranscriptionOptions | None = None, density: float = 1
    ) -> float:
        """The audio takes nothing of the context. The prompt may take half of it."""
        if options:
            self.check_language(options.language)
            tokens = len(self.tokenizer.encode(_context(options)))
            if tokens > (most := self.config.max_model_len // 2):
                raise VLLMValidationError(
                    f"The prompt, hotwords and keywords take {tokens} tokens together, "
                    f"and the limit is {most}.",
                    parameter="prompt",
                )
        return self.longest_audio_s

    def make_prompt(
        self, audio: np.ndarray, options: TranscriptionOptions | None = None
    ) -> PromptType:
        assert options is not None
        params = SpeechToTextParams(audio, self.stt_config, self.config)
        params.language = self.check_language(options.language)
        params.request_prompt = _context(options)
        return self.model_cls.get_generation_prompt(params)

    def make_parser(self, seconds: float) -> WhisperParser:
        return WhisperParser(seconds)

    async def detect_language(self, engine: Engine, audio: np.ndarray) -> str:
        if self._is_english_only:
            return "en"
        model_cls, tokenizer = self.model_cls, self.tokenizer
        params = SamplingParams(
            max_tokens=1,
            temperature=0,
            allowed_token_ids=model_cls.get_language_token_ids(tokenizer),
            watermarking=False,
        )
        prompt = model_cls.get_language_detection_prompt(audio, self.stt_config)
        async with aclosing(engine.generate(prompt, [], params)) as outputs:
            ids = [id async for output in outputs for id in output.outputs[0].token_ids]
        if not ids:
            raise GenerationError("The engine did not tell the language.")
        return model_cls.parse_language_detection_output(ids, tokenizer)


def _context(options: TranscriptionOptions) -> str:
    """Whisper reads this as what was said before, and spells alike."""
    return printable(f"{options.prompt} {options.hotwords or ''}")


def make_source(config: VllmConfig, client: EngineClient | None) -> PassSource:
    return PassSource(config, WhisperAdapter(config.model_config))
