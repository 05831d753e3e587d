# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Opens audio files with PyAV."""

import io
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO, Generic, TypeVar

from vllm.utils.import_utils import PlaceholderModule

from .file import FileRange
from .track import Track, UnreadableAudioError

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]

AudioSource = BinaryIO | Path | str

_T = TypeVar("_T")

# Telephone formats with no header: extensions, FFmpeg's name, and the rate.
_HEADERLESS = {
    f".{extension}": (name, rate)
    for extensions, name, rate in [
        ("ul ulaw mulaw mu pcmu g711u g711_ulaw", "mulaw", 8000),
        ("al alaw pcma g711a g711_alaw", "alaw", 8000),
        ("sln", "s16le", 8000),
        ("sln16", "s16le", 16000),
        ("g722 722", "g722", 16000),
        ("g723 g723_1", "g723_1", 8000),
        ("g729", "g729", 8000),
        ("gsm", "gsm", 8000),
    ]
    for extension in extensions.split()
}


@contextmanager
def _open_track(file: FileRange, number: int | None, suffix: str) -> Iterator[Track]:
    # With no protocol allowed, a playlist cannot pull in other files.
    name, options = None, {"protocol_whitelist": "none"}
    # Left to guess, FFmpeg takes some of these for other formats.
    if suffix in _HEADERLESS and not file.has_header():
        name, rate = _HEADERLESS[suffix]
        options["sample_rate"] = str(rate)
    try:
        container = av.open(
            file, "r", name, metadata_errors="ignore", container_options=options
        )
    except av.FFmpegError as error:
        file.check()
        raise UnreadableAudioError(
            "The file is not an audio or video file that FFmpeg can read."
        ) from error
    with container:
        file.check()
        yield Track(file, container, number)


def open_tracks(
    source: AudioSource,
    *,
    number: int | None = None,
    filename: str | None = None,
    cancelled: threading.Event | None = None,
) -> Generator[Track | None, None, None]:
    """The track of each file that was joined to make `source`. Most have one.

    Each is open until the next is asked for. None stands for a file that has no
    such track, and if none has, the reason is raised.
    """
    is_path = isinstance(source, Path | str)
    suffix = PurePath(filename or (str(source) if is_path else "")).suffix.lower()
    # FFmpeg falls back on the extension if the content tells nothing, as when a
    # capture starts in mid-stream.
    name = f"audio{suffix}"

    with (
        open(source, "rb") if isinstance(source, Path | str) else nullcontext(source)
    ) as file:
        if not (size := file.seek(0, io.SEEK_END)):
            raise UnreadableAudioError("The audio file is empty.")
        first_error, has_track = None, False
        for part in FileRange(file, 0, size, cancelled, name).parts():
            try:
                with _open_track(part, number, suffix) as track:
                    has_track = True
                    yield track
            except UnreadableAudioError as error:
                first_error = first_error or error
                yield None
        if first_error and not has_track:
            raise first_error


@dataclass(frozen=True)
class Reading(Generic[_T]):
    """One pass over a file's tracks. It can be pickled, and so can what it yields."""

    read: Callable[[Iterator[Track | None]], Iterator[_T]]
    track: int | None
    filename: str | None

    def run(
        self, source: AudioSource, cancelled: threading.Event | None = None
    ) -> Generator[_T, None, None]:
        tracks = open_tracks(
            source, number=self.track, filename=self.filename, cancelled=cancelled
        )
        with closing(tracks):
            yield from self.read(tracks)


def decode_frames(
    source: AudioSource,
) -> Generator[tuple["av.AudioFrame", float], None, None]:
    """The first track's frames, each with the duration that its file states.

    Timestamps are ignored. A packet that cannot be decoded is an error, except
    at a cut-off end.
    """
    for track in filter(None, open_tracks(source, number=0)):
        is_damaged = False
        for piece in track.frames():
            if is_damaged := track.error is not None and piece.after_damage:
                break
            assert piece.frame is not None
            yield piece.frame, track.stated_duration_s
        if is_damaged or track.has_damaged_end:
            raise UnreadableAudioError(f"A packet cannot be decoded ({track.error}).")
