# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The sound that the browser plays."""

import os
import secrets
import threading
from collections import defaultdict
from pathlib import Path

import soundfile

from vllm.entrypoints.launchers.utils.whole_file import replacing
from vllm.multimodal.media.audio_limits import MAX_WINDOWED_DURATION_S
from vllm.multimodal.media.audio_stream import AudioReader

from .errors import PageError
from .folder import FolderFile

_RATE = 24000
_COPIES = 8


def _check_duration(seconds: float) -> None:
    if seconds > MAX_WINDOWED_DURATION_S:
        raise PageError("The recording is longer than a day.")


class Sounds:
    """Copies of the sound as the server hears it, for the latest recordings.

    A browser plays few of the formats that the server reads, and it seeks only
    roughly in some of those, such as MP3.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies = defaultdict[tuple[FolderFile, int | None], tuple](
            lambda: (folder / f"{secrets.token_hex(8)}.flac", threading.Lock())
        )

    def prepare(self, recording: FolderFile, track: int | None) -> Path:
        path, lock = self._copies[recording, track]
        with lock:
            if not path.exists():
                reader = AudioReader(
                    recording.path, _RATE, _check_duration, track=track
                )
                with (
                    replacing(path) as file,
                    soundfile.SoundFile(
                        file.fileno(), "w", _RATE, 1, format="FLAC", closefd=False
                    ) as copy,
                ):
                    for block in reader.blocks():
                        copy.write(block[0].clip(-1, 1))
                by_age = sorted(self._folder.glob("*.flac"), key=os.path.getmtime)
                for old in by_age[:-_COPIES]:
                    old.unlink(missing_ok=True)
        return path
