# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whisper, which hears 30 s at a time, and names no speakers.

It is asked for its words alone, as for a plain request. It can also write times
between them, but only under rules for sampling that vLLM does not have. Without those
it leaves most times out, and skips or cuts short whole sentences.
"""

import math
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
from ..decoding.options import TranscriptionOptions
from ..decoding.parser import SegmentParser, Word
from ..passes.adapter import Impression, PassAdapter
from ..passes.source import PassSource
from ..transcript.segment import Segment
from ..transcript.words import printable

ARCHITECTURE = "WhisperForConditionalGeneration"

# A word, once it is known to be whole. Unspaced scripts go by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}"
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|\S+?(?=[\s{_UNSPACED}]))")
_TIME = re.compile(r"<\|[\d.]+\|>")
# Whisper gives hiss and hum 0.99, and faint speech in a meeting room up to about 0.65.
_SURELY_NO_SPEECH = 0.9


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
    writes_times = names_speakers = False
    fills_passes = True
    stock_takes_hotwords = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        settings = config.try_get_generation_config()
        self._is_english_only = settings.get("is_multilingual") is False
        # Its name differs between checkpoints, and its place does not.
        self._no_speech_id = (
            self.tokenizer.convert_tokens_to_ids("<|notimestamps|>") - 1
        )

    @property
    def longest_audio_s(self) -> float:
        return cast(float, self.stt_config.max_audio_clip_s)

    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        """The audio takes nothing of the context. The prompt may take half of it."""
        if options:
            language = self.check_language(options.language)
            if self._is_english_only and language not in (None, "en"):
                message = "This model knows only English."
                raise VLLMValidationError(message, parameter="language")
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

    async def listen(self, engine: Engine, audio: np.ndarray) -> Impression:
        """An answer's first token names its language, or says that nobody speaks."""
        model_cls, tokenizer = self.model_cls, self.tokenizer
        params = SamplingParams(
            max_tokens=1,
            temperature=0,
            allowed_token_ids=model_cls.get_language_token_ids(tokenizer),
            logprob_token_ids=[self._no_speech_id],
            watermarking=False,
        )
        prompt = model_cls.get_language_detection_prompt(audio, self.stt_config)
        async with aclosing(engine.generate(prompt, [], params)) as outputs:
            *_, output = [result.outputs[0] async for result in outputs]
        if not output.logprobs:
            raise GenerationError("The engine did not tell the language.")
        chances = {id: math.exp(t.logprob) for id, t in output.logprobs[0].items()}
        has_speech = chances[self._no_speech_id] < _SURELY_NO_SPEECH
        if self._is_english_only:
            return Impression("en", 1 - chances[self._no_speech_id], has_speech)
        ids = list(output.token_ids)
        language = model_cls.parse_language_detection_output(ids, tokenizer)
        return Impression(language, chances[ids[0]], has_speech)


def _context(options: TranscriptionOptions) -> str:
    """Whisper reads this as what was said before, and spells alike."""
    return printable(f"{options.prompt} {options.hotwords or ''}")


def make_source(config: VllmConfig, client: EngineClient | None) -> PassSource:
    return PassSource(config, WhisperAdapter(config.model_config))
