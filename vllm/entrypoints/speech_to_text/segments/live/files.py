# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Plays a file's windows through live sessions, one for each channel."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from itertools import count

from vllm.model_executor.models.interfaces_live import Turn
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.sampling_params import SamplingParams

from ..passes.engine import Engine
from ..passes.recovery import MESSAGES
from ..passes.references import refuse_reference
from ..transcript import TextDelta
from ..transcript.result import TranscriptionResult
from ..transcript.windows import Window
from .cutter import LiveWindow
from .history import HeardWindow
from .segmenter import Words
from .session import LiveEvent, LiveSession
from .transcriber import LiveTranscriber


class LiveFileTranscriber:
    """A channel's windows must come in order, each after the last has ended."""

    def __init__(
        self,
        live: LiveTranscriber,
        engine: Engine,
        params: SamplingParams,
        context: tuple[str, str],
        result: TranscriptionResult,
    ) -> None:
        """`context` is the prompt and the hotwords. Refuses them if too long."""
        self._live = live
        self._engine = engine
        self._params = params
        self._context = context
        self._result = result
        self._sessions: dict[int | None, LiveSession] = {}
        self._names: list[str] = []
        self._known: list[HeardWindow] = []
        self._speaker_ids: dict[tuple[int | None, str], str] = {}
        self._numbers = (n for n in map(str, count()) if n not in self._names)
        self._make_session()

    def _make_session(self) -> LiveSession:
        session = self._live.make_session(self._engine)
        session.set_context(*self._context)
        session.params = copy(self._params)
        session.params.max_tokens = None
        return session

    async def introduce(self, references: Mapping[str, Window]) -> None:
        """Have each session start as if these people had just spoken, in order."""
        for number, (name, reference) in enumerate(references.items()):
            session = self._make_session()
            async with aclosing(self._play(session, reference)) as events:
                async for _ in events:
                    pass
            examples = session.history.examples
            if not examples:
                raise refuse_reference(name, "has no speech.")
            main = max(examples, key=lambda s: sum(w.letters(s) for w in examples[s]))
            for window in examples[main]:
                text = "".join(turn.text for turn in window.turns)
                self._known.append(HeardWindow(window.audio, [Turn(number, text)]))
            self._names.append(name)

    def _get_session(self, channel: int | None) -> LiveSession:
        if channel not in self._sessions:
            session = self._sessions[channel] = self._make_session()
            for window in self._known:
                session.history.add(window)
            session.history.latest.clear()
        return self._sessions[channel]

    def _speaker_id(self, channel: int | None, speaker: str | None) -> str | None:
        if speaker is None:
            return None
        if int(speaker) < len(self._names):
            return self._names[int(speaker)]
        if (channel, speaker) not in self._speaker_ids:
            self._speaker_ids[channel, speaker] = next(self._numbers)
        return self._speaker_ids[channel, speaker]

    async def transcribe(
        self, window: Window, skip_silence: bool = False
    ) -> AsyncGenerator[TextDelta | Segment, None]:
        if skip_silence and window.is_silent:
            return
        session, channel = self._get_session(window.channel), window.channel
        async with aclosing(self._play(session, window, counts=True)) as events:
            async for event in events:
                if isinstance(event, Words):
                    yield TextDelta(event.text, 0)
                elif isinstance(event, Segment):
                    speaker = self._speaker_id(channel, event.speaker)
                    start, end = (min(t, window.end) for t in (event.start, event.end))
                    yield replace(
                        event, start=start, end=end, speaker=speaker, channel=channel
                    )
                elif isinstance(event, AudioWarning):
                    is_loop = event.code == "loop"
                    self._result.warn(event, "repetition" if is_loop else "length")

    async def _play(
        self, session: LiveSession, window: Window, counts: bool = False
    ) -> AsyncGenerator[LiveEvent, None]:
        """The place is held for this window alone, so that other files get a turn."""
        places, result = self._live.places, self._result
        budget = self._params.max_tokens if counts else None
        cutter = self._live.make_cutter(window.first_sample)
        hop = self._live.format.hop_samples

        def parts() -> Iterator[LiveWindow]:
            for first in range(0, len(window.audio), hop):
                yield from cutter.push(window.audio[first : first + hop])
            yield from cutter.flush()

        async with places.for_files, aclosing(session):
            await places.wait()
            session.take_place()
            for part in parts():
                if budget:
                    session.params.max_tokens = budget - result.completion_tokens
                before = session.prompt_tokens, session.completion_tokens
                if not budget or result.completion_tokens < budget:
                    for event in await session.transcribe(part):
                        yield event
                if counts:
                    result.prompt_tokens += session.prompt_tokens - before[0]
                    result.completion_tokens += session.completion_tokens - before[1]
                if budget and result.completion_tokens >= budget:
                    code = "max_completion_tokens"
                    yield AudioWarning(code, MESSAGES[code], part.start, window.end)
                    break
            for event in session.end_turn():
                yield event
