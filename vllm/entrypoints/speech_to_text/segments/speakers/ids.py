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

    def allowed(self, channel: int | None) -> list[str]:
        """The ids that the channel has, and the names that it may still claim."""
        names = self._known_names if self.room(channel) > 0 else ()
        return self.claimed(channel) + [n for n in names if n not in self._channels]

    def only(self, channel: int | None) -> str | None:
        """The id of all the channel's speech, if it can have no other."""
        claimed = self.claimed(channel)
        if len(claimed) + self.room(channel) > 1:
            return None
        if claimed:
            return claimed[0]
        return None if self.allowed(channel) else self.claim_new(channel)

    def is_free(self, id: str) -> bool:
        return id not in self._known_names and id not in self._channels

    def claim(self, id: str, channel: int | None) -> str:
        self._channels[id] = channel
        return id

    def claim_new(self, channel: int | None) -> str:
        """The next free number."""
        return self.claim(next(filter(self.is_free, map(str, count()))), channel)
