# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a window with a model that writes its words, and no times."""

import asyncio
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import partial

from ..audio.windows import Window, find_pause, rms
from ..decoding.source import PassEnd, RecordingTask, WindowEvents
from ..transcript.segment import Segment
from ..transcript.splitting import split_sentences
from ..transcript.words import spoken_length
from .adapter import Impression
from .one_pass import TranscriptionPass
from .recovery import PassOutcome, WindowDecoder

# A window that fails is heard again in two parts, unless it is this short.
_SHORTEST_S = 5.0
# A recording's language is settled by the first window that is this certain of it.
_CERTAIN = 0.5
# A model makes up a phrase for mere noise. A longer answer is not doubted.
_DOUBTFUL_CHARACTERS = 100
# A pause between words may hold skipped speech if it is this long, and has this share
# of its window's loudness.
_SKIPPED_S, _LOUD = 1.5, 0.25
# Ordinary speech has about 15. A window with fewer is also heard in two parts,
# which take its place if they have this many times its text.
_SLOWEST_LETTERS_PER_SECOND, _CLEARLY_MORE = 9, 1.2


def _is_in(segment: Segment, others: list[Segment]) -> bool:
    """Whether most of it is written already, which means that only a time was wrong."""
    own, rest = segment.text.lower(), " ".join(s.text for s in others).lower()
    shared = SequenceMatcher(None, own, rest, autojunk=False).find_longest_match()
    return shared.size > len(own) / 2


@dataclass(kw_only=True)
class UntimedDecoder(WindowDecoder):
    """Its segments are sentences, which are found once the words have been timed.

    Nothing tells how far a failed answer came, so no pass can go on from it.
    """

    task: RecordingTask
    _certainty: float = 0
    _listening: asyncio.Lock = field(default_factory=asyncio.Lock)
    _heard: dict[tuple[object, ...], Impression] = field(default_factory=dict)

    async def transcribe(
        self, window: Window, carried: Segment | None = None
    ) -> WindowEvents:
        if not window.is_silent:
            language = await self._find_language(window)
            options = self.task.options.model_copy(update={"language": language})
            make_prompt = partial(self.adapter.make_prompt, options=options)
            async with self.places or nullcontext():
                decoder = replace(self, make_prompt=make_prompt)
                segments = await decoder._decode(window, language)
            for segment in segments:
                yield segment
        yield PassEnd()

    async def _listen(self, window: Window) -> Impression:
        """It takes a pass of the encoder, so a window is asked about only once."""
        if (key := (window.channel, window.start, window.end)) not in self._heard:
            self._heard[key] = await self.adapter.listen(self.engine, window.audio)
        return self._heard[key]

    async def _find_language(self, window: Window) -> str | None:
        """A recording may open with music or noise, in which no language is heard."""
        async with self._listening:
            if not self.task.options.language and self._certainty < _CERTAIN:
                heard = await self._listen(window)
                if heard.certainty >= self._certainty:
                    self.result.language, self._certainty, _ = heard
            return self.result.language

    async def _new_pass(
        self, window: Window, carried: Segment | None, max_tokens: int | None
    ) -> TranscriptionPass:
        one_pass = await super()._new_pass(window, carried, max_tokens)
        if window.duration > _SHORTEST_S:
            # A retry may leave its loop by ending there, and nobody could tell.
            one_pass.retry_temperatures = ()
        return one_pass

    async def _decode(
        self, window: Window, language: str | None, is_skipped: bool = False
    ) -> list[Segment]:
        outcome = PassOutcome(window.start)
        async with aclosing(self._run_pass(window, None, outcome)) as events:
            said = [event async for event in events if isinstance(event, Segment)]
        reason = outcome.finish_reason
        is_short = bool(said) and len(said[0].text) < _DOUBTFUL_CHARACTERS
        if (is_short and not is_skipped) or reason == "repetition":
            heard = await self._listen(window)
            if not heard.has_speech:
                return []
        if reason != "stop":
            code = "loop" if reason == "repetition" else "broken_off"
            if outcome.ran_out:
                code = "max_completion_tokens"
            elif window.duration > _SHORTEST_S:
                self.on_retries(reason == "repetition")
                return await self._decode_halves(window, language)
            self._warn(code, window, reason)
        if not said:
            return []
        timed = await self.task.time_words(said[0], window, language)
        sentences = split_sentences(timed, language)
        if reason != "stop" or is_skipped:
            return sentences
        if await self._is_too_sparse(window, timed):
            parts = await self._decode_halves(window, language)
            if sum(len(part.text) for part in parts) > _CLEARLY_MORE * len(timed.text):
                return parts
        sentences += await self._decode_skipped(window, sentences, language)
        return sorted(sentences, key=lambda sentence: sentence.start)

    async def _is_too_sparse(self, window: Window, timed: Segment) -> bool:
        """Whether a few words were stretched over speech that the model left out."""
        seconds = sum(word.end - word.start for word in timed.words)
        return (
            window.duration > _SHORTEST_S
            and spoken_length(timed.text) < _SLOWEST_LETTERS_PER_SECOND * seconds
            and (await self._listen(window)).certainty >= _CERTAIN
        )

    async def _decode_skipped(
        self, window: Window, sentences: list[Segment], language: str | None
    ) -> list[Segment]:
        """Whisper may pass over a sentence, and write it when it hears only that."""
        edges = [
            window.start,
            *(t for s in sentences for t in (s.start, s.end)),
            window.end,
        ]
        found = []
        for pause in map(window.between, edges[::2], edges[1::2]):
            if pause.duration < _SKIPPED_S or rms(pause.audio) <= _LOUD * rms(
                window.audio
            ):
                continue
            heard = await self._listen(pause)
            if heard.certainty >= _CERTAIN:
                more = await self._decode(pause, language, is_skipped=True)
                found += [s for s in more if not _is_in(s, sentences)]
        return found

    async def _decode_halves(
        self, window: Window, language: str | None
    ) -> list[Segment]:
        rate, latest = window.sample_rate, len(window.audio) * 3 // 5
        cut = await asyncio.to_thread(find_pause, window.audio, rate, latest)
        time = window.start + cut / rate
        first = await self._decode(window.between(window.start, time), language)
        return first + await self._decode(window.between(time, window.end), language)
