# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The bytes of an audio file, as FFmpeg gets them."""

import io
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import regex as re

_SCAN_BYTES = 2**20

# How a file of each container opens, and at what offset. Where two are joined,
# FFmpeg would stop, or decode the second with the settings of the first.
_OPENINGS = [
    (re.compile(pattern, re.DOTALL), offset)
    for pattern, offset in [
        (rb"OggS\0\x02\0{8}", 0),
        (rb"fLaC[\0\x80]\0\0\x22", 0),
        (rb"\x1a\x45\xdf\xa3.{,40}(?:webm|matroska)", 0),
        (rb"ftyp(?<=\0\0\0[\x10-\x40]ftyp)[ -~]{4}", 4),
        (rb"FLV\x01.\0\0\0\x09", 0),
        (rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", 0),  # ASF
        (rb"caff\0\x01\0\0desc", 0),
        (rb"\.snd\0\0\0.{5}\0\0\0", 0),
    ]
]
_OTHER_HEADERS = (b"RIFF", b"RF64", b"FORM", b"ID3", b"#!AMR")
# An Ogg file opens once for each of its streams, within this many bytes.
_OPENING_BYTES = 256
_MAX_PARTS = 2000

# FFmpeg asks for the size at each chunk of a header, and takes a run of zeros for
# millions of empty chunks. No real header has this many in one read, so the file
# is then said to end before that read.
_MAX_SIZE_QUERIES = 4096


class AudioReadCancelledError(Exception):
    """Nobody waits for the audio any more."""


@dataclass
class FileRange:
    """A stretch of a file, itself a file for `av.open`.

    FFmpeg takes a failed read for a bad file. So a failure or a cancellation
    looks to it like the end, and `check` raises the cause.
    """

    file: BinaryIO
    start: int
    size: int
    cancelled: threading.Event | None = None
    name: str = "audio"

    def __post_init__(self) -> None:
        self._position = self._read_from = 0
        self._size_queries = 0
        self._failure: Exception | None = None

    def check(self) -> None:
        if self.cancelled and self.cancelled.is_set():
            raise AudioReadCancelledError
        if self._failure:
            raise self._failure

    def read_at(self, position: int, count: int) -> bytes:
        self.check()
        if position >= self.size:
            return b""
        self.file.seek(self.start + position)
        return self.file.read(min(count, self.size - position))

    def read(self, count: int) -> bytes:
        try:
            data = self.read_at(self._position, count)
        except Exception as error:
            self._failure = error
            return b""
        self._read_from = self._position
        self._position += len(data)
        self._size_queries = 0
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            self._size_queries += 1
            is_stuck = self._size_queries > _MAX_SIZE_QUERIES
            offset += max(1, self._read_from) if is_stuck else self.size
        if offset < 0:
            return -1
        self._position = offset
        return offset

    def tell(self) -> int:
        return self._position

    def size_without_padding(self) -> int:
        """The size less the zeros at the end, which recorders reserve ahead."""
        for end in range(self.size, 0, -_SCAN_BYTES):
            start = max(0, end - _SCAN_BYTES)
            data = self.read_at(start, end - start)
            if data != bytes(len(data)):
                return start + len(data.rstrip(b"\0"))
        return 0

    def has_header(self) -> bool:
        head = self.read_at(0, _OPENING_BYTES)
        return head.startswith(_OTHER_HEADERS) or any(
            pattern.match(head, offset) for pattern, offset in _OPENINGS
        )

    def parts(self) -> Iterator["FileRange"]:
        """The files that were joined to make this one."""
        start = previous = count = 0
        for position in self._openings():
            if position - previous > _OPENING_BYTES:
                yield replace(self, start=self.start + start, size=position - start)
                start = position
                if (count := count + 1) == _MAX_PARTS:
                    break
            previous = position
        yield replace(self, start=self.start + start, size=self.size - start)

    def _openings(self) -> Iterator[int]:
        head = self.read_at(0, _OPENING_BYTES)
        for pattern, offset in _OPENINGS:
            if pattern.match(head, offset):
                for start in range(0, self.size, _SCAN_BYTES):
                    data = self.read_at(start, _SCAN_BYTES + _OPENING_BYTES)
                    for match in pattern.finditer(data):
                        yield start + match.start() - offset
