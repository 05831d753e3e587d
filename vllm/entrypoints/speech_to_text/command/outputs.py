# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Brings one input's outputs up to date, as a build tool would.

A recording and its options make a transcript. That is saved as JSON, which people may
correct, and the other formats follow the JSON.
"""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..segments.edits.glossary import Glossary
from ..segments.names import get_names, is_transcript
from ..segments.saved import FORMATS, SavedTranscript, write_whole
from ..segments.transcript.segment import GAP_TEXT
from .edits import RecordedEdits, correct
from .inputs import Input
from .origin import (
    Origin,
    Wanted,
    is_incomplete,
    load_transcript,
    pick_renames,
    tell_of_vain_edits,
)
from .progress import say
from .record import (
    RECORDS,
    UNRECORDED_FORMATS,
    Fingerprint,
    OutputRecord,
    WrittenFile,
    hash_file,
    load_record,
    lock_folder,
    read_output,
    save_record,
)
from .stems import find_kept_base

# These choose what is transcribed, so to leave one out is to ask for something else.
_EXTENT = {"start", "end", "audio_track", "multichannel", "max_completion_tokens"}
_CUE_STYLE = ("max_line_width", "max_line_count")


class Outputs:
    """Making one decides what is due. Only `write_saved` and `write` change outputs."""

    def __init__(self, folder: Path, file: Input, wanted: Wanted) -> None:
        if wanted.glossary != Glossary() and not file.is_transcript:
            # With the JSON, a correction that is added later needs no model.
            wanted = replace(wanted, formats=[*wanted.formats, "json"])
        self.file, self.base, self._wanted = file, folder / file.stem, wanted
        self._json = self._path("json")
        # If so, the JSON stays as it is, and only the other formats are written.
        self._is_input = os.path.realpath(self._json) == os.path.realpath(file.path)
        stored = self._load_record()
        self._record = record = deepcopy(stored) or OutputRecord()
        self._edits = RecordedEdits(file, wanted, record)
        self.origin = Origin(file, wanted, record.recording, self._json)
        self._find_outputs(all_formats=not stored)
        is_recorded = stored and (record.recording or file.is_transcript)
        if record.outputs and not is_recorded and not wanted.overwrite:
            self._adopt()

        path = None if self._is_input else self.origin.saved_path
        self._source = Fingerprint.of(path, record.source) if path else None
        self._is_new = not self._is_input and self._needs_new_transcript()
        self._followed = None
        if "json" in record.outputs and not self._is_new:
            self._followed = Fingerprint.of(self._json, record.followed)
        self._due = self._find_due()
        self.is_due = bool(self._due)
        if self.is_due:
            self._check_writable()
        else:
            self._note_origin()
            if not stored or asdict(stored) != asdict(record):
                # A finished folder may be read-only.
                with suppress(OSError), lock_folder(self.base.parent):
                    save_record(self.base, record)

    def _path(self, format: str) -> Path:
        return Path(f"{self.base}.{format}")

    def _load_record(self) -> OutputRecord | None:
        """It counts only for the files that are still there."""
        if record := load_record(self.base):
            for format in [f for f in record.outputs if not self._path(f).exists()]:
                del record.outputs[format]
        return record if record and record.outputs else None

    def _find_outputs(self, all_formats: bool) -> None:
        """Add the files that the record lacks. One that was not asked for may be the
        user's own, unless it goes with a saved transcript."""
        outputs, formats = self._record.outputs, set(self._wanted.formats)
        if "json" not in outputs and (
            self._is_input or (self._json.is_file() and is_transcript(self._json))
        ):
            outputs["json"] = WrittenFile(None, {})
            formats |= set(UNRECORDED_FORMATS if all_formats else ())
        for format in sorted(formats - outputs.keys()):
            if os.path.lexists(self._path(format)):
                outputs[format] = WrittenFile(None, self._given_style(format))

    def _adopt(self) -> None:
        """Take outputs with no record as made with the given flags, unless their JSON
        or their dates show that they are not."""
        record, wanted, origin = self._record, self._wanted, self.origin
        record.options = dict(wanted.options)
        record.options.pop("speakers_from", None)
        record.renamed = {} if self._is_input else dict(wanted.rename)
        record.recording = origin.recording
        if (path := origin.saved_path) and not self._is_corrected_since(path):
            record.source = Fingerprint.of(path)
        if "json" in record.outputs:
            transcript = load_transcript(self._json)
            if not (record.followed or self._is_corrected_since(self._json)):
                record.followed = Fingerprint.of(self._json)
                self._note_json(transcript)
            is_newer = self.file.path.stat().st_mtime > self._json.stat().st_mtime
            is_doubted = origin.recording and (transcript.recording or is_newer)
            if is_doubted and not origin.is_recording_of(transcript):
                record.recording = None
                return
        is_only_input = self._is_input and len(record.outputs) == 1
        if (record.options or wanted.rename or wanted.style) and not is_only_input:
            self._say(
                "its outputs do not say which flags made them, so they are taken as "
                "made with these. --overwrite makes them anew."
            )

    def _is_corrected_since(self, path: Path) -> bool:
        """Whether this JSON was edited by hand after an output was written."""
        dates = (self._path(format).lstat().st_mtime for format in self._record.outputs)
        if path.stat().st_mtime <= min(dates) or not is_transcript(path):
            return False
        # An edit of the segments leaves the list of words as it was.
        spoken = (s for s in load_transcript(path).segments if s.speaker)
        now = [(w.text.strip(), w.start, s.speaker) for s in spoken for w in s.words]
        words = json.loads(path.read_bytes()).get("words") or ()
        before = [(w.get("word"), w.get("start"), w.get("speaker")) for w in words]
        return now != [word for word in before if word[2]]

    def _has_options(self) -> bool:
        made, given = self._record.options, self._wanted.options
        names = (given.keys() | _EXTENT) - {"speakers_from"}
        return all(made.get(name) == given.get(name) for name in names)

    def _lacks_names(self) -> bool:
        """Whether `--speakers-from` has people who are worth looking for anew."""
        record = self._record
        new = set(self._wanted.options.get("speakers_from", ()))
        if not (new := new - set(record.options.get("speakers_from", ()))):
            return False
        if "json" in record.outputs:
            transcript = load_transcript(self._json)
            named = get_names(transcript)
            if named == transcript.speakers != [] or not (new := new - set(named)):
                return False
        if record.renamed or any(map(self._may_be_edited, record.outputs)):
            self._say(
                "its transcript may have corrections, so it stays. To look for "
                f"{', '.join(sorted(new))} in it, give --overwrite."
            )
            return False
        return True

    def _needs_new_transcript(self) -> bool:
        record = self._record
        if self._wanted.overwrite or not record.outputs:
            return True
        if self.origin.recording != record.recording:
            return True
        if self._source not in (None, record.source) and self.origin.saved:
            return True
        if self.file.is_transcript:
            return False
        return not self._has_options() or self._lacks_names()

    def _needs_editing(self) -> bool:
        saved = self._json if self._followed else None
        return not self._is_input and self._edits.is_due(saved)

    def _given_style(self, format: str) -> dict[str, Any]:
        style = {} if format == "json" else dict(self._wanted.style)
        for name in () if format in ("srt", "vtt") else _CUE_STYLE:
            style.pop(name, None)
        if self._is_input and self._wanted.rename:
            style["rename"] = self._wanted.rename
        if self._is_input and self._wanted.glossary.corrections:
            style["glossary"] = asdict(self._wanted.glossary)
        return style

    def _style(self, format: str) -> dict[str, Any]:
        """A file keeps the style that it has, in whatever is not given."""
        written = self._record.outputs.get(format)
        earlier = written.style if written and not self._wanted.overwrite else {}
        return earlier | self._given_style(format)

    def _find_due(self) -> list[str]:
        record, wanted = self._record, self._wanted
        outputs = record.outputs
        due = {
            format
            for format in wanted.formats
            if format not in outputs or self._style(format) != outputs[format].style
        }
        if self._is_new or self._needs_editing():
            due |= outputs.keys()
        elif wanted.overwrite:
            due |= set(wanted.formats)
        if is_corrected := self._followed not in (None, record.followed):
            due |= outputs.keys() - {"json"}
        elif "json" in due:
            due |= {format for format in outputs if not self._may_be_edited(format)}
        for format in due:
            if os.path.realpath(self._path(format)) in wanted.inputs:
                raise ValueError(
                    f"Its {format} would replace an input. Choose another folder."
                )
        if is_corrected:
            self._note_json(load_transcript(self._json))
        # JSON is written first, since the other formats can be made from it.
        return [format for format in FORMATS if format in due]

    def _check_writable(self) -> None:
        folder = self.base.parent
        try:
            (folder / RECORDS).mkdir(parents=True, exist_ok=True)
            for path in (folder, folder / RECORDS):
                tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise ValueError(
                f"{os.path.relpath(folder)} cannot be written to: {error.strerror}."
            ) from error

    def _may_be_edited(self, format: str) -> bool:
        written = self._record.outputs.get(format)
        return not written or hash_file(self._path(format)) != written.sha256

    @property
    def has_gap(self) -> bool:
        """Without JSON, a gap is filled by typing over it in the other formats."""
        outputs = self._record.outputs
        texts = (read_output(self._path(f)) for f in outputs)
        return self._record.has_gap and (
            "json" in outputs or any(map(GAP_TEXT.search, texts))
        )

    def _say(self, message: str) -> None:
        say(f"{os.path.relpath(self.file.path)}: {message}")

    def _note_json(self, transcript: SavedTranscript) -> None:
        """Take in a JSON output that the record has not seen as it is now."""
        self._record.has_gap = is_incomplete(transcript)
        tell_of_vain_edits(self._json, transcript)

    def _note_origin(self) -> None:
        record = self._record
        record.followed = self._followed
        if not self._is_input:
            record.recording, record.source = self.origin.recording, self._source
            record.recording_name = self.file.path.name if record.recording else None

    def write_saved(self) -> bool:
        """Write what is due from a saved transcript, if one can supply it."""
        if self._followed:
            transcript: SavedTranscript | None = load_transcript(self._json)
        else:
            has_options = bool(self._record.outputs) and self._has_options()
            transcript = self.origin.use_saved(has_options)
        if transcript:
            self.write(transcript)
        return transcript is not None

    def _render(self, transcript: SavedTranscript, format: str) -> bytes:
        style = self._style(format)
        if names := style.pop("rename", None):
            transcript = transcript.rename(pick_renames(self.file, transcript, names))
        if glossary := style.pop("glossary", None):
            transcript, _ = transcript.correct(Glossary(**glossary))
        return transcript.to_bytes(format, self.base.parent, **style)

    def _keep(self, formats: list[str]) -> None:
        """Give these files a name that nothing has yet."""
        base = find_kept_base(self.base)
        for format in formats:
            self._path(format).rename(f"{base}.{format}")
            self._say(f"its earlier {format} is now {os.path.relpath(base)}.{format}.")

    def write(self, transcript: SavedTranscript, model: str | None = None) -> None:
        """Write what is due. `model` is given if it has just made the transcript."""
        record, wanted = self._record, self._wanted
        if not transcript.recording and self.origin.recording:
            transcript.recording = self.origin.describe_recording()
        uncorrected = transcript.text
        if self._is_input:
            # Its edits are part of each format's style, so this only tells of them.
            correct(self.file, transcript, wanted.glossary)
        else:
            if self._is_new:
                record.renamed, record.corrected = {}, {}
            transcript = self._edits.apply(transcript, has_earlier=bool(self._followed))
        contents = {format: self._render(transcript, format) for format in self._due}
        written = {
            format: WrittenFile(
                hashlib.sha256(content).hexdigest(), self._style(format)
            )
            for format, content in contents.items()
        }
        is_other = self._is_new and record.recording != self.origin.recording
        # Transcribing is costly, and may not give the same words twice.
        keeps_all = is_other or (model is not None and not wanted.overwrite)
        kept = set(FORMATS if keeps_all else ())
        # A correction may hit more than was meant, and cannot be worked backwards.
        if self._followed and transcript.text != uncorrected:
            kept.add("json")

        with lock_folder(self.base.parent):
            stale = []
            for format in (f for f in self._due if self._path(f).exists()):
                earlier = record.outputs.get(format)
                # An edit stays as long as what it was an edit of does not change.
                is_as_before = not (self._is_new or wanted.overwrite) and (
                    earlier and earlier.sha256 == written[format].sha256
                )
                if (
                    is_as_before
                    or hash_file(self._path(format)) == written[format].sha256
                ):
                    del contents[format]
                else:
                    stale.append(format)
            self._keep([f for f in stale if f in kept or self._may_be_edited(f)])

            self._note_origin()
            record.outputs |= written
            record.has_gap = is_incomplete(transcript)
            if self._is_new or model:
                record.options = wanted.options | ({"model": model} if model else {})
            if self._is_new:
                # After a crash, a file must be missing rather than be of another
                # transcript than the record says.
                for format in stale:
                    self._path(format).unlink(missing_ok=True)
                save_record(self.base, record)
            for format, content in contents.items():
                write_whole(self._path(format), content)
            if "json" in written:
                record.followed = Fingerprint.of(self._json)
            save_record(self.base, record)
