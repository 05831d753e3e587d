# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whisper, which hears 30 s at a time, and writes times as tokens between its words.

An answer reads `<|0.00|> One.<|2.40|><|2.40|> Two.<|5.00|>`. It names no speakers.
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

# A time, or a word once it is known to be whole. Unspaced scripts go by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}"
_TIME = r"<\|(?<time>\d\d?\.\d\d)\|>"
_PIECE = re.compile(
    rf"\s*(?:{_TIME}|[{_UNSPACED}]|\S+?(?=\s|<\|\d\d?\.\d\d\|>|[{_UNSPACED}]))"
)


class WhisperParser(SegmentParser):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._unread, self._offset = "", 0
        # The open segment.
        self._start, self._text = 0.0, ""

    def feed(self, text: str) -> list[Word | Segment]:
        events: list[Word | Segment] = []
        self._unread += text
        while match := _PIECE.match(self._unread):
            self._unread = self._unread[match.end() :]
            self._offset += match.end()
            if match["time"]:
                events += self._close(float(match["time"]))
            else:
                events += self._add(match[0])
        return events

    def stop(self) -> list[Word | Segment]:
        """Words that no time closes last until the audio ends."""
        self.complete = True
        return self._close_rest()

    def finish(self) -> list[Word | Segment]:
        if events := self._close_rest():
            self.report.cut_off = cast(Segment, events[-1])
        return events

    def _close_rest(self) -> list[Word | Segment]:
        rest, self._unread = self._unread, ""
        self._offset += len(rest)
        return [*self._add(rest), *self._close(self._seconds)]

    def _add(self, piece: str) -> list[Word]:
        if not (word := printable(piece)):
            return []
        word = " " * (bool(self._text) and piece[0].isspace()) + word
        self._text += word
        return [Word(word, self._offset, self._seconds - self._start)]

    def _close(self, time: float) -> list[Segment]:
        """A time ends the open segment, and starts the next one."""
        start, text, self._text = self._start, self._text, ""
        self._start = end = min(max(time, start), self._seconds)
        return [Segment(start, end, None, text, self._offset)] if text else []


class WhisperAdapter(PassAdapter):
    tokens_per_second = 5
    early_end_s = 1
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
        prompt = self.model_cls.get_generation_prompt(params)
        text = cast(dict, prompt)["decoder_prompt"]
        text["prompt"] = text["prompt"].removesuffix("<|notimestamps|>") + "<|0.00|>"
        return prompt

    def make_parser(self, seconds: float) -> WhisperParser:
        return WhisperParser(seconds)

    def open_answer(self, segment: Segment) -> str:
        return f" {segment.text}"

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
