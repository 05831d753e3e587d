# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads the references of known speakers, and gives every speaker an id."""

import math
from collections.abc import Collection
from contextlib import closing
from io import BytesIO
from itertools import count

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_limits import AudioLimits

from .transcript.windows import Window

_SHORTEST_S, _LONGEST_S = 2, 10
# Lossy codecs pad a clip, and editors round its length.
_TOLERANCE_S = 0.15
# 80 dB below full scale.
_SILENT_PEAK = 1e-4


def refuse_reference(name: str, reason: str) -> VLLMValidationError:
    return VLLMValidationError(
        f"The audio of {name!r} in known_speaker_references {reason}",
        parameter="known_speaker_references",
    )


def decode_reference(name: str, data: bytes, limits: AudioLimits) -> Window:
    parts, seconds = [], 0.0
    try:
        with closing(limits.open(BytesIO(data)).blocks()) as blocks:
            for block in blocks:
                parts.append(block[0])
                seconds += block.shape[1] / limits.sample_rate
                if seconds > _LONGEST_S + _TOLERANCE_S:
                    break
    except (ValueError, VLLMValidationError) as error:
        raise refuse_reference(name, f"cannot be read. {error}") from error
    if not _SHORTEST_S - _TOLERANCE_S <= seconds <= _LONGEST_S + _TOLERANCE_S:
        length = "longer" if seconds > _LONGEST_S else f"{seconds:.1f} s"
        raise refuse_reference(
            name, f"must last {_SHORTEST_S} to {_LONGEST_S} s: it is {length}."
        )
    audio = np.concatenate(parts)
    if not np.isfinite(audio).all():
        raise refuse_reference(name, "has samples that are not finite.")
    if np.abs(audio).max() < _SILENT_PEAK:
        raise refuse_reference(name, "is silent.")
    return Window(audio, limits.sample_rate)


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
