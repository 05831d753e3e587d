# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the command's inputs, and says where each one's outputs go."""

import mimetypes
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vllm.exceptions import VLLMValidationError

from vllm.multimodal.media.audio_stream.decoder import open_tracks

# Python's own table. The system's differs by host, and takes `.ts` for text.
_MEDIA_TYPES = mimetypes.MimeTypes()
# Recordings that the table lacks, and playlists that it takes for recordings.
_RECORDINGS = {".flac", ".m4a", ".mkv", ".oga", ".ogg", ".ts", ".wma"}
_PLAYLISTS = {".m3u", ".m3u8"}


class Input(NamedTuple):
    path: Path
    stem: str
    """Where its outputs go in the output folder, without their extension."""

    @property
    def is_transcript(self) -> bool:
        return _is_json(self.path)


@dataclass
class Inputs:
    files: list[Input] = field(default_factory=list)
    passed_over: int = 0
    unreadable_folders: list[OSError] = field(default_factory=list)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def is_transcript(path: Path) -> bool:
    """Whether a JSON file is a saved transcript, even one that an edit has broken."""
    data = path.read_bytes().replace(b"\0", b"")
    return b'"segments"' in data and b'"finish_reason"' in data


def read_list(name: str) -> list[Path]:
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise ValueError(f"{name} must be text in UTF-8, with a path on each line.")
    # Windows copies a path with quotes around it.
    names = (line.strip().strip('"') for line in text.splitlines())
    return [Path(name) for name in names if name]


def _is_input(path: Path) -> bool:
    """Whether a file in a folder is meant. A damaged recording is, and will fail."""
    kind, suffix = _MEDIA_TYPES.guess_type(path)[0], path.suffix.lower()
    if path.name.startswith(".") or suffix in _PLAYLISTS:
        return False
    if suffix in _RECORDINGS or (kind or "").startswith(("audio/", "video/")):
        return True
    if not path.is_file() or (
        kind and kind != "application/octet-stream" and not _is_json(path)
    ):
        return False
    try:
        if _is_json(path):
            return is_transcript(path)
        # The name says nothing, so the content decides.
        with closing(open_tracks(path)) as tracks:
            return any(tracks)
    except (OSError, ValueError, VLLMValidationError):
        return False


def _walk(folder: Path, output_dir: Path | None, found: Inputs) -> Iterator[Path]:
    holds_output = output_dir is not None and folder in output_dir.parents
    for parent, subfolders, names in os.walk(
        folder, onerror=found.unreadable_folders.append
    ):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = [Path(parent, name) for name in sorted(names)]
        inputs = list(filter(_is_input, paths))
        recorded = {
            name for p in inputs if not _is_json(p) for name in (p.stem, p.name)
        }
        # A transcript beside its recording, or in the output folder, is an output.
        inputs = [
            path
            for path in inputs
            if not _is_json(path)
            or not (
                path.stem in recorded or (holds_output and output_dir in path.parents)
            )
        ]
        found.passed_over += len(paths) - len(inputs)
        yield from inputs


def find_inputs(given: Sequence[Path], output_dir: Path | None) -> Inputs:
    """The output folder mirrors the deepest folder that holds all that was given."""
    found, roots = Inputs(), set()
    paths: dict[Path, None] = {}
    for path in (Path(os.path.abspath(path)) for path in given):
        if path.is_dir():
            roots.add(path)
            paths |= dict.fromkeys(_walk(path, output_dir, found))
        else:
            roots.add(path.parent)
            paths[path] = None
    root = os.path.commonpath(roots)
    # talk.mp4 gives talk.srt. Beside talk.wav, it gives talk.mp4.srt.
    uses = Counter(name for path in paths for name in {path, path.with_suffix("")})
    for path in paths:
        stem = path.with_suffix("") if uses[path.with_suffix("")] == 1 else path
        found.files.append(Input(path, str(stem.relative_to(root))))
    return found
