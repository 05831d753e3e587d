# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Any model on vLLM's diarized hooks, such as MOSS-Transcribe-Diarize."""

import math
from collections.abc import Iterator

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.model_executor.models.interfaces import DiarizedTranscriptionSegment

from ..decoding.parser import SegmentParser, Word
from ..passes.adapter import PassAdapter
from ..passes.source import PassSource
from ..transcript.segment import Segment
from ..transcript.words import printable, split_words
from . import DIARIZED

ARCHITECTURE = DIARIZED

# The hooks do not say what a model was trained on. This is what vLLM's own handler
# gives it at most, unless the operator raises that.
_LONGEST_PASS_S = 600


class DiarizedParser(SegmentParser):
    """Reads an answer with the model's own parser, which gives whole segments."""

    def __init__(self, adapter: PassAdapter, seconds: float) -> None:
        super().__init__()
        self._adapter, self._seconds = adapter, seconds
        parser_cls = adapter.model_cls.get_streaming_diarized_parser_cls()
        self._parser = parser_cls(adapter.model_cls, adapter.config)
        self._output: list[str] = []
        self._last_start: float | None = None
        # Whatever labels a model has, such as S01, a transcript's speakers are numbers.
        self._numbers: dict[str, str] = {}
        self._has_failed = self._is_finished = False

    def feed(self, text: str) -> list[Word | Segment]:
        events: list[Word | Segment] = []
        # By the character, so that an event's offset does not depend on the deltas.
        for char in text:
            self._output.append(char)
            events += self._read(char, finished=False)
        return events

    def stop(self) -> list[Word | Segment]:
        events = self.finish()
        self.complete = not self._has_failed
        if self._has_failed and self._last_start is None:
            # The model has answered without times, or has heard no speech.
            model_cls, output = self._adapter.model_cls, "".join(self._output)
            text = model_cls.post_process_output(output, self._adapter.config)
            events += self._add(
                DiarizedTranscriptionSegment(0, self._seconds, "", text)
            )
            self.complete = True
        return events

    def finish(self) -> list[Word | Segment]:
        was_finished, self._is_finished = self._is_finished, True
        return [] if was_finished else list(self._read("", finished=True))

    def _read(self, text: str, finished: bool) -> Iterator[Word | Segment]:
        """After a fault the answer is not complete, so a new pass hears the rest."""
        if self._has_failed:
            return
        try:
            for segment in self._parser.process_delta(text, finished):
                yield from self._add(segment)
        except (ValueError, KeyError, TypeError):
            self._has_failed = True

    def _add(self, given: DiarizedTranscriptionSegment) -> Iterator[Word | Segment]:
        if not (text := printable(given.text)):
            return
        if not math.isfinite(given.start + given.end):
            raise ValueError("A segment's times are not finite.")
        start = min(max(given.start, self._last_start or 0.0), self._seconds)
        end, offset = min(max(given.end, start), self._seconds), len(self._output)
        self._last_start = start
        yield from (Word(word, offset, end - start) for word in split_words(text))
        if given.speaker:
            self._numbers.setdefault(given.speaker, str(len(self._numbers)))
        yield Segment(start, end, self._numbers.get(given.speaker), text, offset)


class DiarizedAdapter(PassAdapter):
    tokens_per_second = 8

    @property
    def longest_audio_s(self) -> float:
        return self.stt_config.max_audio_clip_s or _LONGEST_PASS_S

    def make_parser(self, seconds: float) -> DiarizedParser:
        return DiarizedParser(self, seconds)

    def most_tokens(self, seconds: float) -> int:
        return self.ample_tokens(seconds)


def make_source(config: VllmConfig, client: EngineClient | None) -> PassSource:
    return PassSource(config, DiarizedAdapter(config.model_config))
