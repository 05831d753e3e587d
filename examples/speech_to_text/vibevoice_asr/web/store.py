# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads and writes transcripts, so that nobody replaces what they have not seen.

A transcript's version is the SHA-256 of its file. Files are written under the lock
that `vllm transcribe` takes too.
"""

import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

from cachetools import LRUCache

from vllm.entrypoints.speech_to_text.command.record import lock_folder
from vllm.entrypoints.speech_to_text.command.stems import find_kept_base
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript, write_whole

from .errors import PageError, StaleError

# An hour's transcript takes about 0.2 MB.
_HISTORY_BYTES = 256 * 2**20
_STALE = (
    "Your change was not saved, because another tab or program had changed the "
    "transcript. The page now shows that version."
)

# A transcript is never changed in place, so readers can share it.
parse = lru_cache(maxsize=4)(SavedTranscript.from_json)


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def add(transcript: SavedTranscript, paths: Iterable[Path]) -> Path:
    """Write a new transcript to the first of `paths` that is free."""
    for path in paths:
        with lock_folder(path.parent):
            if not os.path.lexists(path):
                write_whole(path, transcript.to_bytes("json", path.parent))
                break
    return path


def add_second(transcript: SavedTranscript, path: Path, supersedes: bool) -> None:
    """Of the two transcripts, one gets the name that the command gives a kept file."""
    content = transcript.to_bytes("json", path.parent)
    with lock_folder(path.parent):
        kept = Path(f"{find_kept_base(path.with_suffix(''))}.json")
        if path.exists():
            write_whole(kept, path.read_bytes() if supersedes else content)
        if supersedes or not path.exists():
            write_whole(path, content)


class Versions:
    """Saves edits. What they replace stays in memory, for Undo and Redo."""

    def __init__(self) -> None:
        self._earlier = LRUCache[tuple[Path, str], bytes](_HISTORY_BYTES, len)
        self._lock = threading.Lock()

    def _change(self, path: Path, version: str, make: Callable[[bytes], bytes]) -> str:
        with self._lock, lock_folder(path.parent):
            if version_of(before := path.read_bytes()) != version:
                raise StaleError(_STALE)
            after = make(before)
            self._earlier[path, version] = zlib.compress(before, 1)
            # A text editor takes no lock, and may have saved meanwhile.
            if path.read_bytes() != before:
                raise StaleError(_STALE)
            write_whole(path, after)
        return version_of(after)

    def edit(
        self,
        path: Path,
        version: str,
        edit: Callable[[SavedTranscript], SavedTranscript],
    ) -> str:
        """Edit the file if it has `version`, and return its new version."""
        return self._change(
            path, version, lambda old: edit(parse(old)).to_bytes("json", path.parent)
        )

    def restore(self, path: Path, version: str, earlier: str) -> str:
        def find(_: bytes) -> bytes:
            if (path, earlier) not in self._earlier:
                raise PageError(
                    "This step is no longer known. The page's program forgets the "
                    "steps when it ends."
                )
            return zlib.decompress(self._earlier[path, earlier])

        return self._change(path, version, find)
