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

    @classmethod
    def of(cls, path: Path | str) -> Self:
        """Describe a file as it is now, which reads all of it."""
        path = Path(path)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(path.parent.resolve() / path.name, file.tell(), digest)

    def found_from(self, folder: Path) -> Self:
        """The recording that a transcript in `folder` means by this path."""
        return replace(self, path=Path(os.path.normpath(folder.resolve() / self.path)))

    def to_dict(self, folder: Path | None = None) -> dict[str, Any]:
        """The path starts from `folder` if the two have a parent other than the root
        in common, so that it stays right when that parent is moved."""
        path = self.path
        if folder and path.parts[:2] == folder.resolve().parts[:2]:
            path = Path(os.path.relpath(path, folder.resolve()))
        return {"path": path.as_posix(), "size": self.size, "sha256": self.sha256}
