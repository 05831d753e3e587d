# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the earlier transcript that `--prediction` gives for a recording."""

import json
from pathlib import Path

from ..segments.names import is_transcript
from .inputs import Input

# The formats that make the best drafts come first.
_FORMATS = ("json", "vtt", "srt", "txt")


def find_prediction(given: Path, file: Input) -> Path | None:
    """A folder mirrors the inputs, as an output folder does."""
    if not given.is_dir():
        return given
    paths = (given / f"{file.stem}.{format}" for format in _FORMATS)
    return next(filter(Path.is_file, paths), None)


def load_prediction(path: Path) -> str:
    data = path.read_bytes()
    if is_transcript(path):
        # The times of a long recording's words would take more than a request may.
        return json.dumps({"segments": json.loads(data)["segments"]})
    return data.decode(json.detect_encoding(data), "replace")
