# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads the audio that a request gives of each known speaker."""

from contextlib import closing
from io import BytesIO

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_limits import AudioLimits
from vllm.multimodal.media.audio_stream.channels import is_silent

from ..audio.windows import Window

_SHORTEST_S, _LONGEST_S = 2, 10
# Lossy codecs pad a clip, and editors round its length.
_TOLERANCE_S = 0.15


def _refuse(name: str, reason: str) -> VLLMValidationError:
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
        raise _refuse(name, f"cannot be read. {error}") from error
    if not _SHORTEST_S - _TOLERANCE_S <= seconds <= _LONGEST_S + _TOLERANCE_S:
        length = "longer" if seconds > _LONGEST_S else f"{seconds:.1f} s"
        raise _refuse(
            name, f"must last {_SHORTEST_S} to {_LONGEST_S} s: it is {length}."
        )
    audio = np.concatenate(parts)
    if not np.isfinite(audio).all():
        raise _refuse(name, "has samples that are not finite.")
    if is_silent(audio):
        raise _refuse(name, "is silent.")
    return Window(audio, limits.sample_rate)
