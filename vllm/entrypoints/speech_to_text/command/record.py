# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What an output folder remembers of how one input's outputs were made.

The record of `a/talk.txt` and `a/talk.json` is `a/.vllm-transcribe/talk.rec`, so it
moves with them. It is JSON, and holds neither the transcript nor voices.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter

from ..segments.saved import write_whole

RECORDS = ".vllm-transcribe"
RECORD_VERSION = 1
LOCK = Path(RECORDS, "lock")
REDACTED_RECORD = Path(RECORDS, "redacted")
"""Only a folder of redacted copies has this, and it has no other record."""

UNRECORDED_FORMATS = ("json", "txt", "srt", "vtt")
"""What an output with no record can be. A docx or a csv with none is the user's own."""

_T = TypeVar("_T")


def is_redacted(folder: Path) -> bool:
    """Such a folder gets handed over, so nothing with a name in it may go there."""
    return os.path.exists(folder / REDACTED_RECORD)


def lock_folder(folder: Path) -> FileLock:
    """Held by whoever writes outputs there: a command, or the example page."""
    return FileLock(folder / LOCK)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_output(path: Path) -> str:
    """The text of an output in any format, which a person may have edited."""
    if path.suffix != ".docx":
        return path.read_text("utf-8", "replace")
    from ..segments.formats.document import read_docx

    return read_docx(path)


@dataclass(frozen=True)
class Fingerprint:
    """A file's content. Two are equal if the contents are."""

    sha256: str
    size: int
    mtime_ns: int = field(compare=False)
    ctime_ns: int = field(compare=False)

    @classmethod
    def of(cls, path: Path, earlier: Self | None = None) -> Self:
        """The file is read only if it has been touched since `earlier`."""
        stat = path.stat()
        now = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if earlier and now == (earlier.size, earlier.mtime_ns, earlier.ctime_ns):
            return earlier
        return cls(hash_file(path), *now)


@dataclass
class WrittenFile:
    sha256: str | None
    """Of what the command wrote. A file that it only found has none."""
    style: dict[str, Any]


@dataclass
class OutputRecord:
    format_version: int = RECORD_VERSION
    recording_name: str | None = None
    recording: Fingerprint | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Those with which the recording was transcribed."""
    renamed: dict[str, str] = field(default_factory=dict)
    """What `--rename` has done to the transcript."""
    corrected: dict[str, str] = field(default_factory=dict)
    """The corrections of `--glossary` that the transcript has had."""
    source: Fingerprint | None = None
    """The saved transcript that was the input, or that lay beside the recording."""
    followed: Fingerprint | None = None
    """The output in JSON, as it was when the other formats were made."""
    has_gap: bool = False
    outputs: dict[str, WrittenFile] = field(default_factory=dict)
    """By format."""


_RECORD = TypeAdapter(OutputRecord)


def _path(base: Path) -> Path:
    return base.parent / RECORDS / f"{base.name}.rec"


def read_record(path: Path, kind: TypeAdapter[_T]) -> _T | None:
    """A damaged record counts as none, which makes the command keep whatever it
    finds."""
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["format_version"]) <= RECORD_VERSION:
            return kind.validate_python(fields)
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None
    raise ValueError(
        f"{os.path.relpath(path)} has format version {version}, and this vLLM "
        f"reads up to {RECORD_VERSION}. Upgrade vLLM."
    )


def load_record(base: Path) -> OutputRecord | None:
    """`base` is the path of the outputs without their extension."""
    return read_record(_path(base), _RECORD)


def save_record(base: Path, record: OutputRecord) -> None:
    write_whole(_path(base), json.dumps(asdict(record), indent=1) + "\n")
