# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gets a file's segments from live sessions, one for each channel."""

import math
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from os.path import commonprefix
from typing import cast

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.model_executor.model_loader import get_model_cls

from vllm.model_executor.models.interfaces_live import (
    SupportsLiveTranscription,
    Turn,
)
from vllm.multimodal.media.audio_stream import AudioWarning

from ..audio.windows import Window
from ..decoding.budget import TokenBudget
from ..decoding.source import (
    MESSAGES,
    RecordingDecoder,
    RecordingTask,
    SegmentSource,
    WindowEvent,
    WindowEvents,
)
from ..options import TranscriptionOptions
from ..speakers.references import refuse_reference
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment
from .cutter import LiveWindow
from .history import HeardWindow
from .scores import LiveScorer
from .segmenter import Words
from .session import LiveEvent, LiveSession
from .sessions import LiveSessions


class LiveDecoder(RecordingDecoder):
    """A channel's windows must come in order, each after the last has ended."""

    def __init__(self, live: LiveSessions, task: RecordingTask) -> None:
        self._live = live
        self._task = task
        self._sessions: dict[int | None, LiveSession] = {}
        self._known: list[HeardWindow] = []
        self._names: list[str] = []
        self._ids = task.speaker_ids
        # The speaker numbers that the model has used on each channel.
        self._heard: dict[int | None, set[int]] = defaultdict(set)
        # The recording's id for each channel and speaker number of the model's.
        self._assigned: dict[tuple[int | None, int], str] = {}
        # This refuses a prompt that is too long.
        self._make_session()

    def _make_session(self) -> LiveSession:
        options = self._task.options
        session = self._live.make_session(self._task.engine)
        session.set_context(options.prompt, options.hotwords or "")
        session.params = copy(options.sampling_params)
        return session

    async def introduce(self, references: Mapping[str, Window]) -> None:
        """Have each session start as if these people had just spoken, in order."""
        for number, (name, reference) in enumerate(references.items()):
            session = self._make_session()
            # What the references take is no part of the transcript.
            events = self._play(session, reference, TranscriptionResult(), None)
            async with aclosing(events):
                async for _ in events:
                    pass
            examples = session.history.examples
            if not examples:
                raise refuse_reference(name, "has no speech.")
            main = max(examples, key=lambda s: sum(w.letters(s) for w in examples[s]))
            for window in examples[main]:
                text = "".join(turn.text for turn in window.turns)
                self._known.append(replace(window, turns=[Turn(number, text)]))
            self._names.append(name)

    def _get_session(self, channel: int | None) -> LiveSession:
        if channel not in self._sessions:
            session = self._sessions[channel] = self._make_session()
            for window in self._known:
                session.history.add(window)
            session.history.latest.clear()
        return self._sessions[channel]

    async def decode(self, window: Window) -> WindowEvents:
        session, result = self._get_session(window.channel), self._task.result
        scorer = LiveScorer(session, self._task.engine.tokenizer)
        events = self._play(session, window, result, self._task.budget)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Words):
                    if event.speaker is not None:
                        self._heard[window.channel].add(int(event.speaker))
                    yield scorer.score_words(event.text)
                elif isinstance(event, Segment):
                    start, end = (min(t, window.end) for t in (event.start, event.end))
                    event = replace(event, start=start, end=end, channel=window.channel)
                    yield scorer.score(event)
                elif isinstance(event, AudioWarning):
                    result.warn(
                        event, "repetition" if event.code == "loop" else "length"
                    )

    async def name_speakers(
        self, events: AsyncIterator[WindowEvent], window: Window
    ) -> WindowEvents:
        async for event in events:
            if isinstance(event, Segment) and event.speaker is not None:
                event = replace(
                    event, speaker=self._id(window.channel, int(event.speaker))
                )
            yield event

    def _id(self, channel: int | None, number: int) -> str:
        if (channel, number) not in self._assigned:
            name = self._names[number] if number < len(self._names) else None
            # Channels and known speakers can pass the limit within a few seconds.
            id = (
                self._ids.claim(name, channel)
                if self._ids.room(channel)
                else self._ids.claimed(channel)[-1]
            )
            self._assigned[channel, number] = id
        return self._assigned[channel, number]

    def _limit_speakers(self, session: LiveSession, channel: int | None) -> None:
        """Keep the model from naming more speakers than the recording may have."""
        if most := self._task.options.max_speakers:
            heard, known = self._heard[channel], len(self._names)
            room = max(not heard, most - sum(map(len, self._heard.values())))
            # New voices are numbered in turn, after the known ones.
            first_new = max([known - 1, *heard]) + 1
            allowed = set(range(first_new + room)) if room else heard
            others = sorted(set(range(first_new + room + 10)) - allowed)
            # As tokens, since `bad_words` would strip the line break before a label.
            session.params._bad_words_token_ids = list(map(self._label, others))

    def _label(self, number: int) -> list[int]:
        """The tokens with which the model names a speaker, up to the number."""
        encode = self._live.format.encode
        own, other = (encode([Turn(n, "")], None) for n in (number, number + 1))
        return own[: len(own) - len(commonprefix([own[::-1], other[::-1]]))]

    def _cut(self, window: Window) -> Iterator[LiveWindow]:
        cutter = self._live.make_cutter(window.first_sample)
        hop = self._live.format.hop_samples
        for first in range(0, len(window.audio), hop):
            yield from cutter.push(window.audio[first : first + hop])
        yield from cutter.flush()

    async def _play(
        self,
        session: LiveSession,
        window: Window,
        result: TranscriptionResult,
        budget: TokenBudget | None,
    ) -> AsyncGenerator[LiveEvent, None]:
        """The place is held for this window alone, so that other files get a turn."""
        places = self._live.places
        async with places.for_files, aclosing(session):
            await places.wait()
            session.take_place()
            for part in self._cut(window):
                self._limit_speakers(session, window.channel)
                events, ran_out = await self._transcribe(session, part, result, budget)
                for event in events:
                    yield event
                if ran_out:
                    code = "max_completion_tokens"
                    yield AudioWarning(code, MESSAGES[code], part.start, window.end)
                    break
            for event in session.end_turn():
                yield event

    async def _transcribe(
        self,
        session: LiveSession,
        part: LiveWindow,
        result: TranscriptionResult,
        budget: TokenBudget | None,
    ) -> tuple[list[LiveEvent], bool]:
        """The events of a few seconds, and whether the budget ran out in them."""
        granted = wanted = self._live.format.max_text_tokens
        if budget:
            granted = session.params.max_tokens = await budget.take(wanted)
        before = session.prompt_tokens, session.completion_tokens
        try:
            events = await session.transcribe(part) if granted else []
        finally:
            used = session.completion_tokens - before[1]
            if budget:
                budget.give_back(granted - used)
        result.prompt_tokens += session.prompt_tokens - before[0]
        result.completion_tokens += used
        return events, granted < wanted and used >= granted


class LiveSource(SegmentSource):
    def __init__(
        self, vllm_config: VllmConfig, engine_client: EngineClient | None = None
    ) -> None:
        config = vllm_config.model_config
        model_cls = cast(type[SupportsLiveTranscription], get_model_cls(config))
        super().__init__(model_cls.get_audio_limits(config).for_windows())
        self.live = (
            LiveSessions.of(engine_client)
            if engine_client
            else LiveSessions(vllm_config)
        )

    def longest_pass_s(self, options: TranscriptionOptions | None = None) -> float:
        return self.live.format.context_seconds

    def parallel_windows(self, window_s: float) -> int:
        """Each window goes on from the last, so they cannot run side by side."""
        return 1

    def capacity(self) -> tuple[float, int]:
        """A place holds any length, and files have half of the places."""
        return math.inf, self.live.places.count // 2

    async def open(self, task: RecordingTask) -> RecordingDecoder:
        decoder = LiveDecoder(self.live, task)
        await decoder.introduce(task.references)
        return decoder
