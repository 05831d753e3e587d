# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What an output folder remembers of how one input's outputs were made.

The record of `a/talk.txt` and `a/talk.json` is `a/.vllm-transcribe/talk.rec`, so it
moves with them. It is JSON, and holds neither words nor voices.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import TypeAdapter

from ..segments.saved import write_whole

RECORDS = ".vllm-transcribe"
RECORD_VERSION = 1


def lock_folder(folder: Path) -> FileLock:
    """Held by whoever writes outputs there: a command, or the example page."""
    return FileLock(folder / RECORDS / "lock")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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


def load_record(base: Path) -> OutputRecord | None:
    """`base` is the path of the outputs without their extension. A damaged record
    counts as none, which makes the command keep whatever it finds."""
    try:
        fields = json.loads(_path(base).read_bytes())
        if (version := fields["format_version"]) <= RECORD_VERSION:
            return _RECORD.validate_python(fields)
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None
    raise ValueError(
        f"{os.path.relpath(_path(base))} has format version {version}, and this vLLM "
        f"reads up to {RECORD_VERSION}. Upgrade vLLM."
    )


def save_record(base: Path, record: OutputRecord) -> None:
    write_whole(_path(base), json.dumps(asdict(record), indent=1) + "\n")
