# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What an input's transcript is made from: a recording, or a saved transcript."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..segments.edits.glossary import Glossary
from ..segments.formats.recording_file import RecordingFile
from ..segments.names import has_duration_of, is_transcript
from ..segments.saved import SavedTranscript
from .inputs import Input
from .predictions import find_prediction
from .progress import say
from .record import Fingerprint


@dataclass(frozen=True)
class Wanted:
    """What the command asks of every input."""

    formats: list[str]
    style: dict[str, Any]
    options: dict[str, Any]
    """Those that were given, and that change a transcript."""
    rename: dict[str, str]
    glossary: Glossary
    overwrite: bool
    prediction: Path | None
    inputs: Collection[str]
    """Their real paths."""


def load_transcript(path: Path) -> SavedTranscript:
    try:
        return SavedTranscript.load(path)
    except ValueError as error:
        raise ValueError(f"{os.path.relpath(path)}: {error}") from error


def is_incomplete(transcript: SavedTranscript) -> bool:
    return bool(transcript.gaps) or transcript.finish_reason != "stop"


def tell_of_vain_edits(path: Path, transcript: SavedTranscript) -> None:
    for warning in transcript.warnings:
        if warning.code == "text_edited":
            say(f"{os.path.relpath(path)}: {warning.message}")


def pick_renames(
    file: Input, transcript: SavedTranscript, names: Mapping[str, str]
) -> dict[str, str]:
    """Those of `names` whose speakers the transcript has. The user hears of others."""
    speakers = transcript.speakers
    for old in (old for old in names if old not in speakers):
        say(f"{os.path.relpath(file.path)}: there is no speaker {old} to rename.")
    return {old: new for old, new in names.items() if old in speakers}


class Origin:
    """It reads nothing before it is asked."""

    def __init__(
        self,
        file: Input,
        wanted: Wanted,
        earlier: Fingerprint | None = None,
        own_json: Path | None = None,
    ) -> None:
        """`earlier` is the recording as it was last seen. `own_json` is an output."""
        self._file, self._wanted = file, wanted
        self._earlier, self._own_json = earlier, own_json

    @cached_property
    def recording(self) -> Fingerprint | None:
        if self._file.is_transcript:
            return None
        return Fingerprint.of(self._file.path, self._earlier)

    def describe_recording(self) -> RecordingFile:
        assert self.recording
        path, track = self._file.path, self._wanted.options.get("audio_track")
        path = path.parent.resolve() / path.name
        return RecordingFile(path, self.recording.size, self.recording.sha256, track)

    def has_changed(self) -> bool:
        """Whether the recording has been written to since it was read."""
        stat, read = self._file.path.stat(), self.recording
        assert read
        return (stat.st_size, stat.st_mtime_ns) != (read.size, read.mtime_ns)

    def is_recording_of(self, transcript: SavedTranscript) -> bool:
        if transcript.recording and self.recording:
            return transcript.recording.sha256 == self.recording.sha256
        return has_duration_of(transcript, self._file.path)

    @cached_property
    def saved_path(self) -> Path | None:
        """The input if it is JSON, or else the JSON beside it that has no other use."""
        file, wanted = self._file, self._wanted
        if file.is_transcript:
            return file.path
        draft = wanted.prediction and find_prediction(wanted.prediction, file)
        used = [os.path.realpath(path) for path in (draft, self._own_json) if path]
        for path in (f"{file.path}.json", file.path.with_suffix(".json")):
            real = os.path.realpath(path)
            if os.path.isfile(path) and real not in used and real not in wanted.inputs:
                return Path(path)
        return None

    @cached_property
    def saved(self) -> SavedTranscript | None:
        """The transcript at `saved_path`, if it takes the place of transcribing."""
        if self._file.is_transcript:
            return SavedTranscript.load(self._file.path)
        path = self.saved_path
        if self._wanted.overwrite or not path or not is_transcript(path):
            return None
        if self.is_recording_of(transcript := load_transcript(path)):
            return transcript
        say(f"{os.path.relpath(path)} is of another recording, so it is not used.")
        return None

    def use_saved(self, has_options: bool = False) -> SavedTranscript | None:
        """`has_options` says that it is known to be made with the given options."""
        if not (self.saved and self.saved_path):
            return None
        tell_of_vain_edits(self.saved_path, self.saved)
        if self._file.is_transcript:
            return self.saved
        path = os.path.relpath(self.saved_path)
        if self._wanted.options and not has_options:
            raise ValueError(
                f"Its transcript {path} lies beside it, and may be made with other "
                "options. To use it, give it as the input or move it to the output "
                "folder. To transcribe anew, give --overwrite."
            )
        say(f"{os.path.relpath(self._file.path)}: using {path}, which lies beside it.")
        return self.saved
