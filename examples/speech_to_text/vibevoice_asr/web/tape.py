# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A recording that is being made. Its file is a whole WAV file at every moment."""

import asyncio
import os
import struct
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import soundfile

from vllm.entrypoints.launchers.utils.whole_file import sync_folder
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)

_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
# The header counts in 32 bits.
_MAX_WAV_BYTES = 2**32 - 1
_PACKET_BYTES = 2**14
_POLL_S = 0.05


class Tape:
    def __init__(self, path: Path, rate: int, max_bytes: int) -> None:
        self.path, self.rate = path, rate
        self.size = 0
        """The bytes of sound, which is PCM16 in mono."""
        self.has_ended = asyncio.Event()
        self._room = min(max_bytes, _MAX_WAV_BYTES) - _HEADER.size
        self._file = path.open("xb", buffering=0)
        self.append(b"")
        sync_folder(path.parent)

    @property
    def seconds(self) -> float:
        return self.size / 2 / self.rate

    def has_room_for(self, packet: bytes) -> bool:
        return self.size + len(packet) <= self._room

    def append(self, packet: bytes) -> None:
        # A disk that is nearly full takes a part, and fails only at the next write.
        done, descriptor = 0, self._file.fileno()
        while done < len(packet):
            offset = _HEADER.size + self.size + done
            done += os.pwrite(descriptor, packet[done:], offset)
        self.size += done
        file = b"RIFF", _HEADER.size - 8 + self.size, b"WAVEfmt "
        pcm = 16, 1, 1, self.rate, 2 * self.rate, 2, 16
        os.pwrite(descriptor, _HEADER.pack(*file, *pcm, b"data", self.size), 0)

    async def sync(self) -> None:
        await asyncio.to_thread(os.fsync, self._file.fileno())

    def end(self) -> None:
        self._file.close()
        if not self.size:
            self.path.unlink(missing_ok=True)
        self.has_ended.set()

    async def packets(self) -> AsyncIterator[bytes]:
        """All of the sound, as it comes. A slow reader costs no memory."""
        with self.path.open("rb") as file:
            file.seek(_HEADER.size)
            while (left := _HEADER.size + self.size - file.tell()) or not (
                self.has_ended.is_set()
            ):
                if left:
                    yield file.read(min(left, _PACKET_BYTES))
                await asyncio.sleep(0 if left else _POLL_S)

    def time_words(self, transcript: SavedTranscript) -> SavedTranscript:
        """Find the words in the recording, as a live session gives no word times."""
        segments, rate = [], self.rate
        with soundfile.SoundFile(self.path) as file:
            for segment in transcript.segments:
                if not segment.is_gap:
                    file.seek(min(round(segment.start * rate), file.frames))
                    length = round((segment.end - segment.start) * rate)
                    audio = file.read(length, "float32")
                    words = estimate_word_times(segment, audio, rate)
                    segment = replace(segment, words=words)
                segments.append(segment)
        return replace(transcript, segments=segments)
