# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The output folder of `--redact`, which can be handed over whole.

It holds redacted copies and nothing else. So it has no kept files, and its one record
has neither a recording's name nor its hash, nor any option that could hold a name.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

import regex as re
from pydantic import TypeAdapter

from ..segments.saved import SavedTranscript, write_whole
from .inputs import Input
from .origin import Wanted
from .printout import DirectOutput
from .progress import say
from .record import (
    LOCK,
    RECORD_VERSION,
    REDACTED_RECORD,
    WrittenFile,
    hash_file,
    lock_folder,
    read_output,
    read_record,
)
from .redactor import Redactor
from .stems import shorten


@dataclass
class _Copy:
    source: str | None
    """Tells which recording it is a copy of, if the transcript says."""
    outputs: dict[str, WrittenFile] = field(default_factory=dict)


@dataclass
class _FolderRecord:
    format_version: int = RECORD_VERSION
    copies: dict[str, _Copy] = field(default_factory=dict)
    """By their path in the folder, without an extension."""


_RECORD = TypeAdapter(_FolderRecord)


def _find_source(transcript: SavedTranscript) -> str | None:
    if not (recording := transcript.recording):
        return None
    extent = recording.sha256, recording.audio_track, transcript.transcribed_seconds
    return hashlib.sha256(repr(extent).encode()).hexdigest()[:16]


def _is_edited(path: Path, written: WrittenFile) -> bool:
    return path.exists() and hash_file(path) != written.sha256


class RedactedFolder:
    def __init__(self, folder: Path, redactor: Redactor) -> None:
        """Refuses a folder in which anything else lies."""
        self._folder, self._redactor = folder, redactor
        self._redaction = redactor.redaction
        # The copies of this run, and those of their files that are as it made them.
        self._sources: dict[str, str | None] = {}
        self._fresh: set[Path] = set()
        if names := self._redaction.names_in(folder.name):
            raise ValueError(f"The output folder's own name has {names[0]} in it.")
        record = read_record(folder / REDACTED_RECORD, _RECORD)
        own = {folder / LOCK}
        if record:
            own |= {folder / REDACTED_RECORD, *self._files(record)}
            with lock_folder(folder):
                # A crash may have left these, with what an earlier list let through.
                for path in list(folder.rglob(f".{'[0-9a-f]' * 16}.part")):
                    path.unlink()
        for path in sorted(folder.rglob("*"), reverse=True):
            is_file = path.is_symlink() or not path.is_dir()
            if is_file and path not in own and path.name != ".DS_Store":
                raise ValueError(
                    f"{os.path.relpath(path)} is no redacted copy, and would be handed "
                    "over with them. --redact needs an output folder of its own."
                )
        (folder / LOCK).parent.mkdir(parents=True, exist_ok=True)

    def _files(self, record: _FolderRecord) -> list[Path]:
        copies = record.copies.items()
        return [self._folder / f"{s}.{f}" for s, copy in copies for f in copy.outputs]

    @contextmanager
    def _open(self) -> Iterator[_FolderRecord]:
        with lock_folder(self._folder):
            path = self._folder / REDACTED_RECORD
            yield read_record(path, _RECORD) or _FolderRecord()

    def _save(self, record: _FolderRecord) -> None:
        text = json.dumps(asdict(record), indent=1) + "\n"
        write_whole(self._folder / REDACTED_RECORD, text)

    def _choose_stem(
        self, record: _FolderRecord, file: Input, source: str | None
    ) -> str:
        """Two inputs may have one name once they are redacted."""
        name = self._redaction.file_name(file.stem)
        stems = (shorten(f"{name}-{n}" if n > 1 else name) for n in count(1))
        stem = next(
            stem
            for stem in stems
            if stem not in self._sources
            and record.copies.get(stem, _Copy(source)).source == source
        )
        # Only words with a capital are compared, and a file's name often has none.
        if self._redaction.find_similar([re.sub(r"[\d_]", " ", name).title()]):
            path = os.path.relpath(self._folder / stem)
            say(f"{path}: its name is like a listed one.")
        if stem != shorten(name):
            say(
                f"{os.path.relpath(file.path)}: {name} is taken, so its copy is {stem}."
            )
        return stem

    def write(self, file: Input, transcript: SavedTranscript, wanted: Wanted) -> None:
        """Write the wanted formats, and anew those that the copy already has."""
        source, redacted = _find_source(transcript), self._redactor.redact(transcript)
        with self._open() as record:
            stem = self._choose_stem(record, file, source)
            self._sources[stem] = source
            outputs = record.copies.setdefault(stem, _Copy(source)).outputs
            due, edited = {}, []
            for format in sorted({*wanted.formats, *outputs}):
                path, earlier = self._folder / f"{stem}.{format}", outputs.get(format)
                if os.path.realpath(path) in wanted.inputs:
                    raise ValueError(f"Its {format} would replace an input.")
                if not (path.exists() or format in wanted.formats):
                    continue
                style = (earlier.style if earlier else {}) | wanted.style
                content = redacted.to_bytes(format, title=Path(stem).name, **style)
                written = WrittenFile(hashlib.sha256(content).hexdigest(), style)
                is_as_before = earlier and earlier.sha256 == written.sha256
                if earlier and _is_edited(path, earlier):
                    edited += [] if is_as_before else [os.path.relpath(path)]
                    continue
                if not (is_as_before and path.exists()):
                    due[path] = content
                outputs[format] = written
                self._fresh.add(path)
            # After a crash, a file must be missing rather than pass for an edited one.
            for path in due:
                path.unlink(missing_ok=True)
            self._save(record)
            for path, content in due.items():
                write_whole(path, content)
        if edited:
            raise ValueError(
                f"What was edited is not replaced, so it is out of date: "
                f"{', '.join(edited)}. Move it out of the folder, and run this again."
            )

    def _remove_replaced(self, record: _FolderRecord) -> None:
        """A changed list may have given a copy another name."""
        sources = set(filter(None, self._sources.values()))
        for stem, copy in list(record.copies.items()):
            is_replaced = copy.source in sources and stem not in self._sources
            for format, written in list(copy.outputs.items()):
                path = self._folder / f"{stem}.{format}"
                if is_replaced and path.exists() and not _is_edited(path, written):
                    path.unlink()
                    say(f"{os.path.relpath(path)}: removed, as its name has changed.")
                if not path.exists():
                    del copy.outputs[format]
            if not copy.outputs:
                del record.copies[stem]
                with suppress(OSError):
                    os.removedirs((self._folder / stem).parent)

    def finish(self) -> dict[Path, list[str]]:
        """Tidy up, and find the listed names in what this run has not made."""
        with self._open() as record:
            if not record.copies:
                return {}
            self._remove_replaced(record)
            self._save(record)
        leaks = {}
        folders = filter(Path.is_dir, self._folder.rglob("*"))
        for path in sorted({*folders, *self._files(record)} - self._fresh):
            text = "" if path.is_dir() else read_output(path)
            text += f"\n{path.relative_to(self._folder)}"
            if names := self._redaction.names_in(text):
                leaks[path] = names
        return leaks


class RedactedCopy(DirectOutput):
    def __init__(self, folder: RedactedFolder, file: Input, wanted: Wanted) -> None:
        super().__init__(file, wanted)
        self._folder = folder

    def _put(self, transcript: SavedTranscript) -> None:
        self._folder.write(self.file, transcript, self._wanted)
