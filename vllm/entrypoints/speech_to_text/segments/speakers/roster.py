# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""All the voices of one recording so far, with which each new voice is compared."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ..audio.windows import Window
from .ids import SpeakerIds
from .voice_model import VoiceModel
from .voices import Voice, certainties, likeness

# From this likeness on, two voices are one person. A wrong name does more harm than
# a number, and there may be many names to go wrong, so a name takes more.
SAME_PERSON = 0.6
_KNOWN_PERSON = 0.68
# Unless the model told them apart, it takes this much speech to be someone new.
_LEAST_OF_A_STRANGER_S = 1.5
# A voice whose id is certain is not listened to for longer.
_ENOUGH_S = 24.0


class Roster:
    """It lasts as long as its transcription, and nothing of it is stored."""

    def __init__(
        self,
        model: VoiceModel,
        ids: SpeakerIds,
        on_audio: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """`on_audio` is told how many seconds the voice model hears."""
        self._model = model
        self._ids = ids
        self._on_audio = on_audio
        self._voices: dict[str, Voice] = {}
        # One pass with nobody to compare never needs the model, so speech waits here.
        self._unheard: dict[str, list[Window]] = defaultdict(list)

    async def embed(self, pieces: Sequence[Window]) -> np.ndarray:
        self._on_audio(sum(piece.duration for piece in pieces))
        return await self._model.embed(pieces)

    async def listen(self, pieces: Sequence[Window]) -> Voice:
        return Voice.pool(await self.embed(pieces), [p.duration for p in pieces])

    def wants_more_of(self, id: str) -> bool:
        seconds = self._voices[id].seconds if id in self._voices else 0
        return seconds + sum(p.duration for p in self._unheard[id]) < _ENOUGH_S

    def remember(self, id: str, pieces: Sequence[Window]) -> None:
        """Note speech that is known to be of `id`."""
        self._unheard[id] += pieces

    async def identify(
        self,
        voices: Mapping[str, Voice],
        channel: int | None,
        taken: Collection[str | None] = (),
        are_distinct: bool = True,
    ) -> dict[str, str]:
        """The recording's id for each of a pass's speakers, whose voices are learnt.

        Args:
            voices: By the pass's own ids, in the order in which they first speak.
            channel: The channel of the pass.
            taken: The ids that other speakers of the pass have already.
            are_distinct: Whether the model told these speakers apart. Then they share
                an id only if the recording has no room for another.

        """
        free = [id for id in self._ids.allowed(channel) if id not in taken]
        matches = await self._match(voices, free, channel, are_distinct)
        found: dict[str, str] = {}
        new: list[str] = []
        room = self._ids.room(channel)
        # If there is not room for all, those who say the most get the ids.
        for own in sorted(voices, key=lambda own: -voices[own].seconds):
            claimed = self._ids.claimed(channel)
            is_heard = are_distinct or voices[own].seconds >= _LEAST_OF_A_STRANGER_S
            if matches.get(own) in claimed:
                found[own] = matches[own]
            elif room > 0 and own in matches:
                found[own], room = self._ids.claim(matches[own], channel), room - 1
            elif room > 0 and (is_heard or not (claimed or new)):
                new.append(own)
                room -= 1
        for own in filter(new.__contains__, voices):
            found[own] = self._ids.claim_new(channel)
        for own, id in found.items():
            self._learn(id, voices[own])
        for own in voices.keys() - found:
            found[own] = await self._most_alike(voices[own], channel)
        return found

    async def _match(
        self,
        voices: Mapping[str, Voice],
        ids: Sequence[str],
        channel: int | None,
        are_distinct: bool,
    ) -> dict[str, str]:
        from scipy.optimize import linear_sum_assignment

        if not ids:
            return {}
        rows, columns = list(voices.values()), await self._recall(ids)
        claimed = self._ids.claimed(channel)
        least = [SAME_PERSON if id in claimed else _KNOWN_PERSON for id in ids]
        # A likeness counts for more, the more speech is behind it.
        margins = likeness(rows, columns).clip(least, 1) - least
        gains = margins * certainties(rows, columns)
        chosen = enumerate(gains.argmax(axis=1))
        pairs = zip(*linear_sum_assignment(-gains)) if are_distinct else chosen
        own = list(voices)
        return {own[row]: ids[column] for row, column in pairs if gains[row, column]}

    async def _most_alike(self, voice: Voice, channel: int | None) -> str:
        ids = self._ids.claimed(channel)
        return ids[likeness([voice], await self._recall(ids)).argmax()]

    async def _recall(self, ids: Sequence[str]) -> list[Voice]:
        for id in ids:
            self._learn(id, await self.listen(self._unheard.pop(id, [])))
        return [self._voices[id] for id in ids]

    def _learn(self, id: str, voice: Voice) -> None:
        self._voices[id] = self._voices[id] + voice if id in self._voices else voice
