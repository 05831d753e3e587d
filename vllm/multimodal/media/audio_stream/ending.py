# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compares where a file's packets ended with where the file says it ends.

FFmpeg reports neither a file that stops early nor data that it leaves unread.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from .file import FileRange

if TYPE_CHECKING:
    from av.container import InputContainer

_OGG_PAGE_BYTES = 2**16
_TAG_BYTES = 2**15
_INDEX_BYTES_PER_PACKET = 32
_TS_PACKET_BYTES = (188, 192, 204)
_SLACK_BYTES = 4096
# A program that writes WAV to a pipe states about the largest size there is.
_UNKNOWN_RIFF_SIZE = 0x7FFF0000
_CHUNK_ORDER: dict[bytes, Literal["little", "big"]] = {
    b"RIFF": "little",
    b"RF64": "little",
    b"FORM": "big",
}
_MAX_CHUNKS = 100


@dataclass
class Extent:
    """How far the packets of all streams have reached."""

    data_bytes: int
    """The file's size, less the zeros at its end."""
    first_byte: int = 0
    last_byte: int = 0
    packets: int = 0
    seconds: float = 0.0
    picture_bytes: int = 0
    """Cover art, which lies among the tags."""


def stated_duration(container: "InputContainer") -> float:
    durations = [
        float(stream.duration * stream.time_base)
        for stream in container.streams.audio
        if stream.duration and stream.time_base
    ]
    return max(durations, default=(container.duration or 0) / 1e6)


def _is_length_guessed(
    file: FileRange, container: "InputContainer", extent: Extent
) -> bool:
    """With no stated length, FFmpeg gives the one that follows from the bit rate."""
    codecs = filter(None, (stream.codec_context for stream in container.streams))
    size = stated_duration(container) * sum(c.bit_rate or 0 for c in codecs) / 8
    return 0.98 * (file.size - extent.first_byte) <= size <= 1.01 * file.size


def is_cut_off(file: FileRange, container: "InputContainer", extent: Extent) -> bool:
    name = container.format.name
    head = file.read_at(0, 8)
    if name == "wav" and head.startswith(b"RIFF"):
        stated_size = int.from_bytes(head[4:], "little")
        return file.size + _SLACK_BYTES < stated_size < _UNKNOWN_RIFF_SIZE
    if name == "ogg":
        end, is_last = _last_ogg_page(file, extent)
        return end > file.size or not is_last
    if name == "mpegts":
        is_padded = file.size - extent.data_bytes > max(_TS_PACKET_BYTES)
        return not is_padded and all(file.size % size for size in _TS_PACKET_BYTES)
    if name in ("mpeg", "aac", "ac3", "eac3"):
        return False  # They state no length.

    if _is_length_guessed(file, container, extent):
        return False
    # The last picture of a video may stand for a while.
    missing = stated_duration(container) - extent.seconds
    return missing > (2.0 if container.streams.video else 0.5)


def _last_ogg_page(file: FileRange, extent: Extent) -> tuple[int, bool]:
    """Where it would end, and whether it is flagged as the end of its stream."""
    start = max(0, extent.last_byte - _OGG_PAGE_BYTES)
    tail = file.read_at(start, 3 * _OGG_PAGE_BYTES)
    offset = max(0, tail.rfind(b"OggS\0"))
    page = tail[offset:].ljust(27, b"\0")
    size = 27 + page[26] + sum(page[27 : 27 + page[26]])
    return start + offset + size, bool(page[5] & 4)


def unread_bytes(file: FileRange, container: "InputContainer", extent: Extent) -> int:
    """What follows the last packet, if it is too much for tags and an index."""
    position, allowed = extent.last_byte, _SLACK_BYTES + extent.picture_bytes
    order = _CHUNK_ORDER.get(file.read_at(0, 4))
    if order and container.format.name in ("wav", "aiff"):
        position = _skip_chunks(file, position, order)
    elif container.format.name == "ogg":
        position, _ = _last_ogg_page(file, extent)
    else:
        allowed += _TAG_BYTES + _INDEX_BYTES_PER_PACKET * extent.packets
    unread = extent.data_bytes - position
    return unread if unread > allowed else 0


def _skip_chunks(
    file: FileRange, position: int, order: Literal["little", "big"]
) -> int:
    for _ in range(_MAX_CHUNKS):
        if file.read_at(position, 1) == b"\0":  # Pads a chunk of odd size.
            position += 1
        header = file.read_at(position, 8)
        name, end = header[:4], position + 8 + int.from_bytes(header[4:], order)
        is_text = all(32 <= byte < 127 for byte in name)
        if not is_text or name in _CHUNK_ORDER or end > file.size:
            break
        position = end
    return position
