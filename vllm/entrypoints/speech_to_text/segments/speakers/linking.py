# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives each speaker one id, though every pass numbers its speakers anew."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import replace

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

from ..audio.windows import Window
from ..transcript.segment import Segment, TextDelta
from .ids import SpeakerIds
from .loading import SETTING
from .roster import Roster
from .speech import choose_pieces, pieces_of_one
from .turns import find_turns, is_spoken

# A long pass does not keep a speaker waiting for its end, but only for this much more
# audio, unless they have said too little by then.
_LONGEST_WAIT_S = 300
_LEAST_SPEECH_S = 6

_NO_VOICE_MODEL = f"There is no voice model (see {SETTING})"
_NOT_LINKED = AudioWarning(
    "no_voice_model",
    f"{_NO_VOICE_MODEL}, so one person may have several ids, or none.",
)


class PassEnd:
    """The speaker ids after this have nothing to do with those before it."""


_Events = AsyncIterator[TextDelta | Segment | PassEnd]
_Named = AsyncGenerator[TextDelta | Segment, None]
# The recording's id for each of a pass's own.
_Ids = dict[str, str | None]


class SpeakerLinker:
    """Names the speakers of one recording. Give it each channel's windows in order."""

    def __init__(
        self,
        ids: SpeakerIds,
        roster: Roster | None,
        warn: Callable[[AudioWarning], None],
        model_names_speakers: bool = True,
    ) -> None:
        """There is no `roster` without a voice model."""
        self._ids = ids
        self._roster = roster
        self._warn = warn
        self._model_names_speakers = model_names_speakers
        # A live session's pass goes on from one window to the next.
        self._open_passes: dict[int | None, _Ids] = defaultdict(dict)

    async def introduce(self, name: str, sample: Window) -> None:
        """Learn the voice of a known speaker."""
        if not self._roster:
            message = f"{_NO_VOICE_MODEL}, so known speakers cannot be recognised."
            raise VLLMValidationError(message, parameter="known_speaker_names")
        self._roster.remember(name, await asyncio.to_thread(pieces_of_one, sample))

    async def hear_again(self, segments: Sequence[Segment], window: Window) -> None:
        """Learn the voices of a window's segments that have their final ids."""
        ids: _Ids = {s.speaker: s.speaker for s in segments if s.speaker is not None}
        await self._remember(segments, window, ids)

    def link(self, events: _Events, window: Window, is_last: bool = False) -> _Named:
        """A window's words and segments, with the recording's ids."""
        if self._model_names_speakers:
            return self._relabel(events, window, is_last)
        return self._label(events, window)

    async def _label(self, events: _Events, window: Window) -> _Named:
        segments = [event async for event in events if isinstance(event, Segment)]
        if any(map(is_spoken, segments)) and (id := self._ids.only(window.channel)):
            segments = [replace(s, speaker=id) if is_spoken(s) else s for s in segments]
        elif segments and self._roster:
            segments = await find_turns(segments, window, self._roster)
        elif segments:
            self._warn(_NOT_LINKED)
        for segment in segments:
            yield segment

    async def _relabel(self, events: _Events, window: Window, is_last: bool) -> _Named:
        """A segment waits until its speaker has an id, and so does all that follows."""
        ids = self._open_passes[window.channel]
        segments: list[Segment] = []
        # The speakers whose voices were learnt as they were identified.
        learnt: set[str] = set()
        # The seconds of speech of those who have no id yet.
        waiting: dict[str, float] = defaultdict(float)
        # An event that was read ahead.
        following: TextDelta | Segment | PassEnd | None = None
        sent = 0

        async def identify(speakers: Sequence[str]) -> None:
            others = {own: id for own, id in ids.items() if own not in learnt}
            await self._remember(segments, window, others)
            if speakers:
                ids.update(await self._identify(speakers, segments, window, ids))
            learnt.update(ids)
            for own in speakers:
                del waiting[own]

        while True:
            event, following = following or await anext(events, None), None
            if isinstance(event, TextDelta):
                if sent == len(segments):
                    yield event
                continue
            if isinstance(event, Segment):
                segments.append(event)
                own = event.speaker
                if (
                    own is not None
                    and own not in ids
                    and (waiting or not self._settle(own, window.channel, ids))
                ):
                    waiting[own] += event.end - event.start
                if event.start - segments[sent].start > _LONGEST_WAIT_S and (
                    heard := [o for o, s in waiting.items() if s >= _LEAST_SPEECH_S]
                ):
                    await identify(heard)
            else:
                if is_last and not waiting:
                    following = await anext(events, None)
                    if following is None:  # No voice will be compared again.
                        return
                await identify(list(waiting))
            while sent < len(segments) and segments[sent].speaker not in waiting:
                own = segments[sent].speaker
                yield replace(segments[sent], speaker=own and ids[own])
                sent += 1
            if event is None:
                return
            if isinstance(event, PassEnd):
                ids.clear()
                segments, learnt, sent = [], set(), 0

    def _settle(self, own: str, channel: int | None, ids: _Ids) -> bool:
        """Give a pass's new speaker an id, if no voice has to be compared for it."""
        allowed, has_room = self._ids.allowed(channel), self._ids.room(channel) > 0
        if has_room and set(allowed) <= set(ids.values()):
            stands = channel is None and self._ids.is_free(own)
            ids[own] = (
                self._ids.claim(own, channel)
                if stands
                else self._ids.claim_new(channel)
            )
        elif not has_room and len(allowed) == 1:
            ids[own] = allowed[0]
        elif not self._roster:
            self._warn(_NOT_LINKED)
            ids[own] = self._ids.claim_new(channel) if has_room else None
        return own in ids

    async def _identify(
        self,
        speakers: Sequence[str],
        segments: Sequence[Segment],
        window: Window,
        ids: _Ids,
    ) -> dict[str, str]:
        assert self._roster is not None
        pieces = await asyncio.to_thread(choose_pieces, segments, window, speakers)
        voices = {own: await self._roster.listen(pieces[own]) for own in speakers}
        return await self._roster.identify(voices, window.channel, ids.values())

    async def _remember(
        self, segments: Sequence[Segment], window: Window, ids: _Ids
    ) -> None:
        if not (segments and (roster := self._roster)):
            return
        wanted = {own: id for own, id in ids.items() if id and roster.wants_more_of(id)}
        if wanted:
            pieces = await asyncio.to_thread(choose_pieces, segments, window, wanted)
            for own, id in wanted.items():
                roster.remember(id, pieces[own])
