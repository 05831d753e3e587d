# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a container's packets, and notices the bytes that FFmpeg passes over."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vllm.utils.import_utils import PlaceholderModule

from .ending import Extent
from .file import FileRange

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]

if TYPE_CHECKING:
    from av.container import InputContainer

TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")

# More than each container puts between two packets.
_FRAMING_BYTES = {
    "ogg": 512,
    "matroska,webm": 512,
    "flv": 512,
    "mpegts": 2048,
    "asf": 2048,
    "aac": 0,
}
_MIN_MP3_SKIP_BYTES = 512
_MAX_MP3_FRAME_BYTES = 2881
_MAX_FLAC_BYTES_PER_SAMPLE = 4 * 8
# Zeros that may belong to the last packet.
_KEPT_PADDING_BYTES = 2**16


def _flac_size(packet: "av.Packet") -> int:
    """The last packet also holds whatever follows it."""
    most = (packet.duration or 0) * _MAX_FLAC_BYTES_PER_SAMPLE
    return min(packet.size, most or packet.size)


class Demuxer:
    def __init__(self, file: FileRange, container: "InputContainer") -> None:
        self._file = file
        self._container = container
        self._format = container.format.name
        self.extent = Extent()
        self.cover_art = {
            stream.index
            for stream in container.streams.video
            if stream.disposition & av.stream.Disposition.attached_pic
        }

    def packets(self, silence_bytes: int) -> Iterator[tuple["av.Packet", bool]]:
        """Those of all streams, each with whether bytes were skipped before it.

        Of the zeros that end the file, at most `silence_bytes` are audio.
        """
        extent, framing = self.extent, _FRAMING_BYTES.get(self._format, math.inf)
        is_mp3, is_flac = self._format == "mp3", self._format == "flac"
        # The last known position, and where the packets since then end.
        position, end, tag_end = None, 0, 0
        for packet in self._read(silence_bytes):
            if self.cover_art and packet.stream_index in self.cover_art:
                extent.picture_bytes += packet.size
                continue
            skipped = False
            if (start := packet.pos) is not None and start != position:
                if position is None:
                    extent.first_byte = start
                elif start - end > framing:
                    skipped = not self._is_tag_at(end)
                position = end = start
            end += _flac_size(packet) if is_flac else packet.size
            if end > extent.last_byte:
                extent.last_byte = end
            extent.packets += 1

            if is_mp3 and position is not None:
                if position < tag_end:  # What looks like frames in its picture.
                    continue
                # What is not a frame opens the next packet.
                if memoryview(packet)[0] != 0xFF:
                    data = bytes(packet)
                    if data.lstrip(b"\0").startswith(TAGS):
                        tag_end = self._id3_end(position, data)
                        continue
                    if tag_end and position < tag_end + _MAX_MP3_FRAME_BYTES:
                        continue
                    skipped = len(data) > _MIN_MP3_SKIP_BYTES and any(data)
            yield packet, skipped

    def _is_tag_at(self, position: int) -> bool:
        """FFmpeg passes over the tags between joined AAC files."""
        is_aac = self._format == "aac"
        return is_aac and self._file.read_at(position, 16).startswith(TAGS)

    def _id3_end(self, position: int, data: bytes) -> int:
        """Where the tag of a joined MP3 file ends."""
        if (offset := data.find(b"ID3")) < 0:
            return 0
        size = 0
        for byte in self._file.read_at(position + offset + 6, 4):
            size = size << 7 | byte & 0x7F
        end = position + offset + 10 + size
        return end if end <= self._file.size else 0

    def _read(self, silence_bytes: int) -> Iterator["av.Packet"]:
        file, size = self._file, self._file.size
        # FFmpeg would search all of the padding for another packet.
        kept = silence_bytes + _KEPT_PADDING_BYTES
        file.size = min(size, file.size_without_padding() + kept)
        failed_at = -1
        while True:
            try:
                for packet in self._container.demux():
                    file.check()
                    if packet.size:
                        yield packet
                    elif packet.pos is None and packet.pts is None:
                        break  # PyAV's marker for the end.
                break
            except av.FFmpegError:
                # Demuxers give up after some bad bytes, and go on if asked again.
                if file.tell() <= failed_at:
                    break
                failed_at = file.tell()
        file.size = size
        file.check()
