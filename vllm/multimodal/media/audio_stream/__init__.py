# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes audio packet by packet, as a player would play it.

It reads recordings that were joined, damaged, cut off, or that change rate or
channels on the way, and says what it left out.
"""

from .decoder import AudioSource
from .file import AudioReadCancelledError
from .loading import AudioTooLongError, load_audio_stream, measure_audio, read_mono
from .reader import AudioReader
from .track import UnreadableAudioError
from .warnings import AudioWarning
from .workers import AudioWorkers, DecoderCrashedError

__all__ = [
    "AudioReadCancelledError",
    "AudioReader",
    "AudioSource",
    "AudioTooLongError",
    "AudioWarning",
    "AudioWorkers",
    "DecoderCrashedError",
    "UnreadableAudioError",
    "load_audio_stream",
    "measure_audio",
    "read_mono",
]
