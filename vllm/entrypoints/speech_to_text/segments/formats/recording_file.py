# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Says which recording a saved transcript was made from."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class RecordingFile:
    path: Path
    """Absolute, unless it was read from a transcript whose folder is not known."""
    size: int
    """In bytes."""
    sha256: str
    audio_track: int | None = None
    """Set if a track was chosen."""

    @classmethod
    def of(cls, path: Path | str, audio_track: int | None = None) -> Self:
        """Describe a file as it is now, which reads all of it."""
        path = Path(path)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            size = file.tell()
        return cls(path.parent.resolve() / path.name, size, digest, audio_track)

    def found_from(self, folder: Path) -> Self:
        """The recording that a transcript in `folder` means by this path."""
        return replace(self, path=Path(os.path.normpath(folder.resolve() / self.path)))

    def to_dict(self, folder: Path | None = None) -> dict[str, Any]:
        """The path starts from `folder` if the two have a parent other than the root
        in common, so that it stays right when that parent is moved."""
        path = self.path
        if folder and path.parts[:2] == folder.resolve().parts[:2]:
            path = Path(os.path.relpath(path, folder.resolve()))
        fields = vars(self) | {"path": path.as_posix()}
        return {name: value for name, value in fields.items() if value is not None}
