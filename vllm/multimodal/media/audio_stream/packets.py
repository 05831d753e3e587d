# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a container's packets, and notices the bytes that FFmpeg passes over."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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
# An MP4 has an index of its packets' times. In an MP3, FFmpeg counts the frames as it
# seeks, which is faster than Python, but meanwhile no limit is checked. An Ogg file is
# left out, as its last timestamp misses the pages that a capture has twice.
_MOST_SKIPPED_S = {"mov,mp4,m4a,3gp,3g2,mj2": math.inf, "mp3": 4 * 3600}
_NEAR_END_S = 0.25
_MIN_MP3_SKIP_BYTES = 512
_MAX_MP3_FRAME_BYTES = 2881
_MAX_FLAC_BYTES_PER_SAMPLE = 4 * 8
# Zeros that may belong to the last packet.
_KEPT_PADDING_BYTES = 2**16
RUN_PACKETS = 16


@dataclass(slots=True)
class Run:
    """Packets of one stream that follow each other, in the file and in time.

    A corrupt packet is alone in its run, and so is one that has no timestamp.
    """

    packets: list["av.Packet"]
    after_skip: bool
    """Bytes were skipped before it."""
    ticks: int
    """Its duration, in its stream's time base."""


def _flac_size(packet: "av.Packet") -> int:
    """The last packet also holds whatever follows it."""
    most = (packet.duration or 0) * _MAX_FLAC_BYTES_PER_SAMPLE
    return min(packet.size, most or packet.size)


class Demuxer:
    def __init__(self, file: FileRange, container: "InputContainer") -> None:
        self._file = file
        self._container = container
        self._format = container.format.name
        self.extent = Extent(file.size_without_padding())
        self.cover_art = {
            stream.index
            for stream in container.streams.video
            if stream.disposition & av.stream.Disposition.attached_pic
        }

    def skip_to_end(self, stream: "av.AudioStream") -> bool:
        """Go to the stated end, if a packet is really there and its timestamp tells how
        much was skipped. A cut-off file lacks that packet."""
        if self._format not in _MOST_SKIPPED_S or not (tick := stream.time_base):
            return False
        start, most = stream.start_time or 0, _MOST_SKIPPED_S[self._format] / tick
        end = start + int(min(stream.duration or 0, most))
        has_end = False
        with self._without_padding():
            with suppress(av.FFmpegError):
                self._container.seek(end, stream=stream)
                last = next(self._container.demux(stream))
                if last.pos is not None and last.pts is not None:
                    is_near = (end - last.pts) * tick < _NEAR_END_S
                    has_end = is_near and last.pos < self.extent.data_bytes
            with suppress(av.FFmpegError):
                self._container.seek(end if has_end else start, stream=stream)
        return has_end

    def runs(self, silence_bytes: int) -> Iterator[Run]:
        """The packets of all streams.

        Of the zeros that end the file, at most `silence_bytes` are audio.
        """
        extent, framing = self.extent, _FRAMING_BYTES.get(self._format, math.inf)
        is_mp3, is_flac = self._format == "mp3", self._format == "flac"
        # The last known position, and where the packets since then end.
        position, end, tag_end = None, 0, 0
        # The stream and the timestamp of a packet that could join the run.
        run, run_index, due = None, -1, None
        for packet in self._read(silence_bytes):
            if (index := packet.stream_index) in self.cover_art:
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

            pts, ticks = packet.pts, packet.duration or 0
            if packet.is_corrupt or ticks <= 0:
                pts = None
            goes_on = pts is not None and pts == due and index == run_index
            if run and goes_on and not skipped and len(run.packets) < RUN_PACKETS:
                run.packets.append(packet)
                run.ticks += ticks
            else:
                if run:
                    self._file.check()
                    yield run
                run, run_index = Run([packet], skipped, max(0, ticks)), index
            due = None if pts is None else pts + ticks
        if run:
            yield run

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
        failed_at = -1
        with self._without_padding(silence_bytes):
            while True:
                try:
                    for packet in self._container.demux():
                        if packet.size:
                            yield packet
                        elif packet.pos is None and packet.pts is None:
                            break  # PyAV's marker for the end.
                    break
                except av.FFmpegError:
                    # Demuxers give up after some bad bytes, and go on if asked again.
                    if self._file.tell() <= failed_at:
                        break
                    failed_at = self._file.tell()

    @contextmanager
    def _without_padding(self, silence_bytes: int = 0) -> Iterator[None]:
        """FFmpeg would search all of the padding for another packet."""
        file, size = self._file, self._file.size
        kept = silence_bytes + _KEPT_PADDING_BYTES
        file.size = min(size, self.extent.data_bytes + kept)
        yield
        file.size = size
        file.check()
