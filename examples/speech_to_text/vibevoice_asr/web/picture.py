# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A video's picture at a time of its transcript.

A browser plays few kinds of video, so it is sent single frames. They also keep the
sound's clock, which begins with the first of the file's tracks.
"""

import io
import threading
from collections.abc import Iterator
from functools import lru_cache

import av

from .errors import PageError
from .folder import FolderFile

_HEIGHT = 360
# To reach a frame that is at most this far ahead, decoding on is quicker than seeking.
_NEAR_S = 2.0


class Video:
    def __init__(self, container: "av.container.InputContainer") -> None:
        self._container = container
        self._stream, *_ = videos = _list_videos(container)
        self._stream.thread_type = "AUTO"
        streams = [*videos, *container.streams.audio]
        starts = [(s.start_time, s.time_base) for s in streams]
        times = [at * unit for at, unit in starts if at is not None and unit]
        self._origin = float(min(times, default=0))
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._shown: av.VideoFrame | None = None
        self._next: av.VideoFrame | None = None
        self._lock = threading.Lock()

    def _decode(self) -> Iterator[av.VideoFrame]:
        for packet in self._container.demux(self._stream):
            try:
                yield from (f for f in packet.decode() if f.time is not None)
            except av.InvalidDataError:
                continue

    def _seek(self, time: float) -> None:
        """In some formats, the first frame that can be decoded comes too late."""
        back = 0.0
        while True:
            self._container.seek(round((time - back) * av.time_base))
            self._frames = self._decode()
            self._shown = self._next = next(self._frames, None)
            if (self._shown and self._shown.time <= time) or time - back < self._origin:
                return
            back = 2 * back + 1

    def _find(self, time: float) -> av.VideoFrame | None:
        if not (self._shown and 0 <= time - self._shown.time <= _NEAR_S):
            self._seek(time)
        while self._next and self._next.time <= time:
            self._shown, self._next = self._next, next(self._frames, None)
        return self._shown

    def jpeg_at(self, seconds: float) -> bytes:
        with self._lock:
            if not (frame := self._find(self._origin + seconds)):
                raise PageError("The video's picture cannot be read.")
            shape = frame.width / frame.height * (self._stream.sample_aspect_ratio or 1)
            height = min(_HEIGHT, frame.height)
            image = frame.to_image(width=round(shape * height), height=height)
        file = io.BytesIO()
        image.rotate(frame.rotation, expand=True).save(file, "JPEG", quality=80)
        return file.getvalue()


def _list_videos(container: "av.container.InputContainer") -> list[av.VideoStream]:
    cover = av.stream.Disposition.attached_pic
    return [s for s in container.streams.video if not s.disposition & cover]


@lru_cache(maxsize=2)
def open_video(recording: FolderFile) -> Video | None:
    """None if the recording has no picture."""
    try:
        # With no protocol allowed, a playlist cannot pull in other files.
        container = av.open(
            recording.path.open("rb"),
            "r",
            metadata_errors="ignore",
            container_options={"protocol_whitelist": "none"},
        )
    except av.FFmpegError:
        return None
    return Video(container) if _list_videos(container) else None
