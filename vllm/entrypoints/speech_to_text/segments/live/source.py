# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gets a file's segments from live sessions, one for each channel."""

import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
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
from ..decoding.options import TranscriptionOptions
from ..decoding.source import (
    MESSAGES,
    Decode,
    RecordingTask,
    SegmentSource,
    WindowEvents,
)
from ..transcript.segment import Segment
from .cutter import LiveWindow
from .scores import LiveScorer
from .segmenter import Words
from .session import LiveEvent, LiveSession
from .sessions import LiveSessions


class LiveDecoder:
    """A channel's windows must come in order, each after the last has ended."""

    def __init__(self, live: LiveSessions, task: RecordingTask) -> None:
        self._live = live
        self._task = task
        self._sessions: dict[int | None, LiveSession] = {}
        # The speaker numbers that the model has used on each channel.
        self._heard: dict[int | None, set[int]] = defaultdict(set)
        # This refuses a prompt that is too long.
        self._make_session()

    def _make_session(self) -> LiveSession:
        options = self._task.options
        session = self._live.make_session(self._task.engine)
        session.set_context(options.prompt, options.hotwords or "")
        session.params = copy(options.sampling_params)
        return session

    def _get_session(self, channel: int | None) -> LiveSession:
        if channel not in self._sessions:
            self._sessions[channel] = self._make_session()
        return self._sessions[channel]

    async def decode(self, window: Window) -> WindowEvents:
        session, result = self._get_session(window.channel), self._task.result
        scorer = LiveScorer(session, self._task.engine.tokenizer)
        events = self._play(session, window)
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
                    if window.channel is not None:
                        message = f"Channel {window.channel}: {event.message}"
                        event = replace(event, message=message)
                    result.warn(
                        event, "repetition" if event.code == "loop" else "length"
                    )

    def _limit_speakers(self, session: LiveSession, channel: int | None) -> None:
        """Keep the model from naming more speakers than the recording may have."""
        if most := self._task.options.max_speakers:
            heard = self._heard[channel]
            room = max(not heard, most - sum(map(len, self._heard.values())))
            # New voices are numbered in turn.
            first_new = max(heard, default=-1) + 1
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
        self, session: LiveSession, window: Window
    ) -> AsyncGenerator[LiveEvent, None]:
        """The place is held for this window alone, so that other files get a turn."""
        places = self._live.places
        async with places.for_files, aclosing(session):
            await places.wait()
            session.take_place()
            for part in self._cut(window):
                self._limit_speakers(session, window.channel)
                events, ran_out = await self._transcribe(session, part)
                for event in events:
                    yield event
                if ran_out:
                    code = "max_completion_tokens"
                    yield AudioWarning(code, MESSAGES[code], part.start, window.end)
                    break
            for event in session.end_turn():
                yield event

    async def _transcribe(
        self, session: LiveSession, part: LiveWindow
    ) -> tuple[list[LiveEvent], bool]:
        """The events of a few seconds, and whether the budget ran out in them."""
        result, budget = self._task.result, self._task.budget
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

    async def open(self, task: RecordingTask) -> Decode:
        return LiveDecoder(self.live, task).decode
