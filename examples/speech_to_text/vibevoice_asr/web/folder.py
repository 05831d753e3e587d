# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the folder's transcripts and recordings, and which belong together.

The browser names a file by an id, which is only ever looked up among the files that
were found here. Neither a link nor a path in a transcript is followed.
"""

import hashlib
import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from vllm.entrypoints.speech_to_text.command.inputs import (
    Inputs,
    find_inputs,
    is_input,
)
from vllm.entrypoints.speech_to_text.command.record import (
    RECORDS,
    hash_file,
    is_redacted,
)
from vllm.entrypoints.speech_to_text.command.stems import settle_stems, shorten
from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.formats.saved_file import SavedFile
from vllm.entrypoints.speech_to_text.segments.names import (
    KEPT,
    get_names,
    has_duration_of,
    is_transcript,
)
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from .errors import PageError

MAX_TRANSCRIPT_BYTES = 256 * 2**20
"""A transcript is read into memory, so a larger JSON file is not taken for one."""

_remembered = lru_cache(maxsize=2**16)


@dataclass(frozen=True)
class FolderFile:
    """A file as it was at one time. What is learnt of it holds until it changes."""

    root: Path
    path: Path
    size: int
    stamp: str
    is_outside: bool
    """Whether it is in the further folder of recordings."""

    @cached_property
    def _relative(self) -> bytes:
        return os.fsencode(self.path.relative_to(self.root))

    @property
    def id(self) -> str:
        return ":" * self.is_outside + quote(self._relative)

    @property
    def name(self) -> str:
        return self._relative.decode(errors="replace")

    @property
    def is_kept(self) -> bool:
        return KEPT in self.path.name


class Entry(NamedTuple):
    """A transcript, a recording, or both."""

    transcript: FolderFile | None
    recording: FolderFile | None

    @property
    def file(self) -> FolderFile:
        file = self.transcript or self.recording
        assert file
        return file


class Summary(NamedTuple):
    duration: float = 0.0
    recording: RecordingFile | None = None
    names: tuple[str, ...] = ()
    is_whole: bool = True
    is_broken: bool = False


@_remembered
def summarize(file: FolderFile) -> Summary | None:
    """None if the file is not a transcript."""
    if file.path.suffix.lower() != ".json" or file.size > MAX_TRANSCRIPT_BYTES:
        return None
    with suppress(OSError):
        try:
            saved = SavedFile.read(json.loads(file.path.read_bytes()))
        except ValueError:
            return Summary(is_broken=True) if is_transcript(file.path) else None
        # Fitting the words to the segments takes long, and a list does not show them.
        outline = SavedTranscript(
            segments=saved.get_segments(),
            known_speaker_names=saved.known_speaker_names or [],
        )
        recording = saved.recording and saved.recording.found_from(file.path.parent)
        names = tuple(get_names(outline))
        return Summary(saved.duration, recording, names, not outline.gaps)
    return None


@_remembered
def _is_recording(file: FolderFile) -> bool:
    return file.path.suffix.lower() != ".json" and is_input(file.path, Inputs())


@_remembered
def _lasts(file: FolderFile, seconds: float) -> bool:
    with suppress(OSError):
        return has_duration_of(SavedTranscript(duration=seconds), file.path)
    return False


def _walk(root: Path, is_outside: bool) -> Iterator[FolderFile]:
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or is_redacted(Path(parent, name)))
        )
        for path in (Path(parent, n) for n in sorted(names) if not n.startswith(".")):
            with suppress(OSError):
                if stat.S_ISREG((info := path.lstat()).st_mode):
                    stamp = f"{info.st_size}-{info.st_mtime_ns}-{info.st_ctime_ns}"
                    yield FolderFile(root, path, info.st_size, stamp, is_outside)


class Folder:
    def __init__(self, path: Path, recordings: Path | None = None) -> None:
        self.path = path.expanduser().resolve()
        self._further = recordings and recordings.expanduser().resolve()
        if self._further and not self._further.is_dir():
            raise PageError(f"{recordings} is not a folder.")
        if any(map(is_redacted, (self.path, *self.path.parents))):
            raise PageError(f"{path} is for redacted copies alone. Open the originals.")
        self.own = self.path / RECORDS / "page"
        """For the page's own files."""
        self.own.mkdir(parents=True, exist_ok=True)
        self.key = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        """Tells this folder from others in what a browser stores."""
        self._digests: dict[FolderFile, str | None] = {}
        self._reader = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    def transcripts(self) -> list[FolderFile]:
        return list(filter(summarize, _walk(self.path, False)))

    def recordings(self) -> list[FolderFile]:
        further = _walk(self._further, True) if self._further else ()
        files = {file.path: file for file in chain(further, _walk(self.path, False))}
        return list(filter(_is_recording, files.values()))

    def digest(self, file: FolderFile) -> str:
        if not (digest := self._digests.get(file)):
            digest = self._digests[file] = hash_file(file.path)
        return digest

    def describe(self, file: FolderFile, track: int | None = None) -> RecordingFile:
        return RecordingFile(file.path, file.size, self.digest(file), track)

    def _has_content(self, file: FolderFile, sha256: str, wait: bool) -> bool:
        """Without `wait`, a file that has yet to be read is taken to have it."""
        if wait:
            with suppress(OSError):
                return self.digest(file) == sha256
            return False
        if file not in self._digests:
            self._digests[file] = None
            self._reader.submit(self.digest, file)
        return self._digests[file] in (None, sha256)

    def _pair(self, transcripts: list[FolderFile], wait: bool) -> list[Entry]:
        by_size, by_name = defaultdict(list), defaultdict(list)
        for file in self.recordings():
            by_size[file.size].append(file)
            for name in {file.path.stem, file.path.name}:
                by_name[name].append(file)

        def find_recording(file: FolderFile) -> FolderFile | None:
            summary = summarize(file)
            assert summary
            if said := summary.recording:
                files = sorted(by_size[said.size], key=lambda f: f.path != said.path)
                found = (f for f in files if self._has_content(f, said.sha256, wait))
            else:
                # A transcript of an earlier release does not name its recording.
                files, folder = by_name[file.path.stem], file.path.parent
                files = sorted(files, key=lambda f: f.path.parent != folder)
                found = (f for f in files if _lasts(f, summary.duration))
            return next(found, None)

        return [Entry(file, find_recording(file)) for file in transcripts]

    def entries(self) -> list[Entry]:
        """Reading all recordings may take minutes, so the list does not wait for it."""
        entries = self._pair(self.transcripts(), wait=False)
        done = {entry.recording for entry in entries if not entry.file.is_kept}
        entries += [Entry(None, file) for file in self.recordings() if file not in done]
        return sorted(entries, key=lambda entry: entry.file.name.casefold())

    def find(self, id: str) -> Entry:
        """The id of a recording leads to its transcript, once it has one."""
        transcripts = self.transcripts()
        if named := [file for file in transcripts if file.id == id]:
            return self._pair(named, wait=True)[0]
        recording = self.find_recording(id)
        likely = [
            entry.file
            for entry in self._pair(transcripts, wait=False)
            if entry.recording == recording and not entry.file.is_kept
        ]
        sure = (e for e in self._pair(likely, wait=True) if e.recording == recording)
        return next(sure, Entry(None, recording))

    def find_recording(self, id: str) -> FolderFile:
        return self._look_up(id, self.recordings())

    def find_transcript(self, id: str) -> FolderFile:
        return self._look_up(id, self.transcripts())

    @staticmethod
    def _look_up(id: str, files: list[FolderFile]) -> FolderFile:
        if not (file := next((file for file in files if file.id == id), None)):
            raise PageError("This file is no longer in the folder.")
        return file

    def id_of(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.path)))

    def free_paths(self, name: str) -> Iterator[Path]:
        """Places for a new file, under its own name if no file has that."""
        stem, suffix = os.path.splitext(name)
        for ending in chain([suffix], (f"-{number}{suffix}" for number in count(2))):
            path = self.path / (shorten(stem, ending) + ending)
            if not os.path.lexists(path):
                yield path

    def transcript_paths(self, recording: FolderFile) -> Iterator[Path]:
        """Places for a new transcript. The first is where the command would put it."""
        inputs = settle_stems(find_inputs([recording.root], self.path).files, self.path)
        stems = [file.stem for file in inputs if file.path == recording.path]
        name = str(recording.path.relative_to(recording.root))
        for stem in chain(stems, [name], (f"{name}.{number}" for number in count(2))):
            path = self.path / f"{shorten(stem)}.json"
            is_linked = path.parent.resolve() != path.parent
            if is_linked or any(map(is_redacted, path.parents)):
                path = self.path / path.name
            yield path
