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

from ..segments.names import KEPT, is_transcript
from .record import is_redacted

# Python's own table. The system's differs by host, and takes `.ts` for text.
_MEDIA_TYPES = mimetypes.MimeTypes()
# Recordings that the table lacks, in some or all versions of Python.
_RECORDINGS = (
    ".3ga .aac .ac3 .act .amr .ape .asf .awb .dct .ds2 .dss .dts .dvf .eac3 .flac "
    ".flv .gsm .m2ts .m4a .m4b .m4r .m4v .mka .mkv .msv .mts .mxf .oga .ogg .ogv .opus "
    ".spx .ts .vob .voc .vox .w64 .weba .wma .wmv .wv"
)
# Other files that it lacks, and playlists that it takes for recordings.
_OTHERS = (
    ".db .docx .heic .ini .log .m3u .m3u8 .md .odt .pptx .rttm .srt .vtt .webp .xlsx "
    ".yaml .yml"
)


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
    doubtful: list[tuple[Path, Exception]] = field(default_factory=list)
    """Those of them that may be recordings, for all that their names say."""
    unreadable_folders: list[OSError] = field(default_factory=list)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_list(name: str) -> list[Path]:
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise ValueError(f"{name} must be text in UTF-8, with a path on each line.")
    # Windows copies a path with quotes around it.
    names = (line.strip().strip('"') for line in text.splitlines())
    return [Path(name) for name in names if name]


def is_input(path: Path, found: Inputs) -> bool:
    """Whether a file in a folder is meant. A damaged recording is, and will fail."""
    kind, suffix = _MEDIA_TYPES.guess_type(path)[0], path.suffix.lower()
    if path.name.startswith(".") or suffix in _OTHERS.split():
        return False
    if suffix in _RECORDINGS.split() or (kind or "").startswith(("audio/", "video/")):
        return True
    if not path.is_file() or (
        kind and kind != "application/octet-stream" and not _is_json(path)
    ):
        return False
    try:
        if _is_json(path):
            return KEPT not in path.name and is_transcript(path)
        # The name says nothing, so the content decides. The decoder takes seconds to
        # import, and most folders have no such file.
        from vllm.multimodal.media.audio_stream.decoder import open_tracks

        with closing(open_tracks(path)) as tracks:
            return any(tracks)
    except (OSError, ValueError, VLLMValidationError) as error:
        found.doubtful.append((path, error))
        return False


def _walk(folder: Path, output_dir: Path | None, found: Inputs) -> Iterator[Path]:
    holds_output = output_dir is not None and folder in output_dir.parents
    for parent, subfolders, names in os.walk(
        folder, onerror=found.unreadable_folders.append
    ):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and not is_redacted(Path(parent, name))
        )
        paths = [Path(parent, name) for name in sorted(names)]
        inputs = [path for path in paths if is_input(path, found)]
        recorded = {
            name for p in inputs if not _is_json(p) for name in (p.stem, p.name)
        }
        # A transcript beside its recording goes with that, and one in the output
        # folder is an output.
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
