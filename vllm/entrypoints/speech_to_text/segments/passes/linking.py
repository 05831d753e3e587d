# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives each speaker one id, though every pass numbers its speakers from 0."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass, replace

from ..audio.windows import Window
from ..decoding.source import PassEnd
from ..speakers.clips import Clip, assign_speakers, choose_clips
from ..speakers.ids import SpeakerIds
from ..transcript.segment import Segment, TextDelta
from .roll_call import RollCall

# A long pass links a speaker after hearing this much more, not at its end.
_MAX_WAIT_S = 300


@dataclass
class _Speaker:
    label: str
    clip: Clip | None = None


class SpeakerLinker:
    """The roster of one recording. Give it each channel's windows in order."""

    def __init__(
        self,
        roll_call: RollCall,
        known: Mapping[str, Clip],
        ids: SpeakerIds | None = None,
    ) -> None:
        self._roll_call = roll_call
        self._ids = ids or SpeakerIds(known)
        # A reference is certain, so no clip from the recording replaces it.
        self._speakers = [
            _Speaker(name, replace(clip, quality=math.inf))
            for name, clip in known.items()
        ]

    def _roster(self, channel: int | None) -> list[tuple[_Speaker, Clip]]:
        return [
            (speaker, speaker.clip)
            for speaker in self._speakers
            if speaker.clip and self._ids.is_allowed(speaker.label, channel)
        ]

    def _add(self, channel: int | None, label: str | None = None) -> _Speaker:
        self._speakers.append(_Speaker(self._ids.claim(label, channel)))
        return self._speakers[-1]

    async def _clips(self, segments: list[Segment], window: Window) -> dict[str, Clip]:
        seconds = self._roll_call.max_clip_s
        return await asyncio.to_thread(choose_clips, segments, window, seconds)

    async def _identify(
        self, clips: dict[str, Clip], channel: int | None, ids: dict[str, _Speaker]
    ) -> None:
        """Add the speakers of `clips` to `ids`, which maps a pass's own ids."""
        new = {id: clip for id, clip in clips.items() if id not in ids}
        if not new:
            return
        roster = self._roster(channel)
        matches: list[int | None] = [None] * len(new)
        if roster:
            unknown = list(new.values())
            scores = await self._roll_call.score([c for _, c in roster], unknown)
            labels = {speaker.label for speaker in ids.values()}
            taken = [i for i, (s, _) in enumerate(roster) if s.label in labels]
            matches = assign_speakers(scores, unknown, taken)
        for id, match in zip(new, matches):
            speaker = None if match is None else roster[match][0]
            if speaker and self._ids.is_allowed(speaker.label, channel):
                self._ids.claim(speaker.label, channel)
            elif self._ids.room(channel):
                speaker = self._add(channel)
            else:
                self._keep_better({i: c for i, c in clips.items() if i in ids}, ids)
                speaker = await self._most_alike(new[id], channel)
            ids[id] = speaker

    async def _most_alike(self, clip: Clip, channel: int | None) -> _Speaker:
        """With no room for another id, a clip goes to one of the speakers so far."""
        speakers, clips = zip(*self._roster(channel))
        scores = await self._roll_call.score(clips, [clip])
        return speakers[int(scores.argmax())]

    async def link(
        self, events: AsyncIterator[TextDelta | Segment | PassEnd], window: Window
    ) -> AsyncGenerator[TextDelta | Segment, None]:
        """Relabel a window's segments. One of an unknown speaker waits for a roll
        call, and so does all that follows it."""
        channel = window.channel
        ids: dict[str, _Speaker] = {}
        segments: list[Segment] = []
        sent = 0
        async for event in events:
            if isinstance(event, TextDelta):
                if sent == len(segments):
                    yield event
                continue
            if isinstance(event, Segment):
                segments.append(event)
                is_new = event.speaker not in (None, *ids)
                if is_new and self._ids.room(channel) and not self._roster(channel):
                    # With nobody to compare, the model's own ids are final.
                    own_id = event.speaker if channel is None else None
                    ids[event.speaker] = self._add(channel, own_id)  # type: ignore[index]
                if event.start - segments[sent].start > _MAX_WAIT_S:
                    # Without a roster, the speakers that were sent need clips too.
                    first = sent if self._roster(channel) else 0
                    clips = await self._clips(segments[first:], window)
                    await self._identify(clips, channel, ids)
            else:
                clips = await self._clips(segments, window)
                await self._identify(clips, channel, ids)
                self._keep_better(clips, ids)
            while sent < len(segments) and segments[sent].speaker in (None, *ids):
                id = segments[sent].speaker
                yield replace(segments[sent], speaker=id and ids[id].label)
                sent += 1
            if isinstance(event, PassEnd):
                ids, segments, sent = {}, [], 0

    @staticmethod
    def _keep_better(clips: dict[str, Clip], ids: dict[str, _Speaker]) -> None:
        for id, clip in clips.items():
            speaker = ids[id]
            # A wrong match would spread, so only a clearly better clip is taken.
            if speaker.clip is None or clip.quality > 1.5 * speaker.clip.quality:
                speaker.clip = clip
