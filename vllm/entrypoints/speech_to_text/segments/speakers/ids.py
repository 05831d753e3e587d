# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives every speaker of a recording an id."""

import math
from collections.abc import Collection
from itertools import count

from vllm.exceptions import VLLMValidationError


class SpeakerIds:
    """The ids of one recording: the names of known speakers, and numbers for the rest.

    An id belongs to the channel that claims it first. A voice that is also heard on
    another channel gets a number there.
    """

    def __init__(
        self, known_names: Collection[str], most: int | None = None, channels: int = 1
    ) -> None:
        """There will be no more than `most` ids, and each channel can have one."""
        if most and most < channels:
            raise VLLMValidationError(
                f"max_speakers must be at least {channels}: the audio has that many "
                "channels, and no speaker is on two of them.",
                parameter="max_speakers",
            )
        self._known_names = known_names
        self._most = most
        self._num_channels = channels
        self._channels: dict[str, int | None] = {}

    def room(self, channel: int | None) -> float:
        """How many more ids the channel may claim."""
        if self._most is None:
            return math.inf
        unheard = self._num_channels - len({channel, *self._channels.values()})
        return self._most - len(self._channels) - unheard

    def claimed(self, channel: int | None) -> list[str]:
        return [id for id, owner in self._channels.items() if owner == channel]

    def is_allowed(self, id: str, channel: int | None) -> bool:
        if id in self._channels:
            return self._channels[id] == channel
        return self.room(channel) > 0

    def claim(self, id: str | None, channel: int | None) -> str:
        """Return `id` if the channel may have it, and else the next free number.

        A new id needs room.
        """
        if id is None or not self.is_allowed(id, channel):
            taken = {*self._known_names, *self._channels}
            id = next(number for number in map(str, count()) if number not in taken)
        self._channels[id] = channel
        return id
