# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `--rename` and the corrections of `--glossary` do to a transcript."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..segments.edits.glossary import Glossary
from ..segments.saved import SavedTranscript
from .inputs import Input
from .origin import Wanted, load_transcript, pick_renames
from .progress import say
from .record import OutputRecord


def _find_done(glossary: Glossary, earlier: Mapping[str, str]) -> set[str]:
    return {wrong for wrong, _ in glossary.corrections.items() & earlier.items()}


def correct(
    file: Input,
    transcript: SavedTranscript,
    glossary: Glossary,
    earlier: Mapping[str, str] | None = None,
) -> SavedTranscript:
    """`earlier` has the corrections that the transcript has had. They are not made
    again, since a person may have taken one back."""
    earlier, corrections = earlier or {}, glossary.corrections
    if len(done := _find_done(glossary, earlier)) == len(corrections):
        return transcript
    name = os.path.relpath(file.path)
    corrected, counts = transcript.correct(glossary, done)
    for wrong in sorted(counts.keys() & earlier.keys()):
        if corrected.find(old := earlier[wrong], match_case=True):
            say(
                f"{name}: {wrong!r} was corrected to {old!r} before. To change that "
                f"too, add the line: {old} -> {corrections[wrong]}"
            )
    if made := [f"{wrong} ({count})" for wrong, count in counts.items() if count]:
        say(f"{name}: corrected {', '.join(made)}.")
    return corrected


class RecordedEdits:
    """Makes each edit once in a transcript, and notes it in the outputs' record."""

    def __init__(self, file: Input, wanted: Wanted, record: OutputRecord) -> None:
        self._file, self._record = file, record
        self._names, self._glossary = wanted.rename, wanted.glossary

    def _find_renames(self, transcript: SavedTranscript) -> dict[str, str]:
        """Those of the given ones that the transcript has not had yet."""
        done, speakers, names = self._record.renamed, transcript.speakers, {}
        for old, new in self._names.items():
            if done.get(old) != new or (old in speakers and new not in speakers):
                # After 0=Ada, 0=Grace still means that speaker.
                names[old if old in speakers else done.get(old, old)] = new
        return pick_renames(self._file, transcript, names)

    def _rename(
        self, transcript: SavedTranscript, has_earlier: bool
    ) -> SavedTranscript:
        record = self._record
        if not has_earlier:
            earlier = record.renamed.keys() & transcript.speakers
            transcript = transcript.rename({o: record.renamed[o] for o in earlier})
        names = self._find_renames(transcript)
        record.renamed = {o: names.get(n, n) for o, n in record.renamed.items()}
        record.renamed |= self._names
        return transcript.rename(names)

    def _correct(
        self, transcript: SavedTranscript, has_earlier: bool
    ) -> SavedTranscript:
        record, glossary = self._record, self._glossary
        earlier = record.corrected
        record.corrected = earlier | glossary.corrections
        if has_earlier:
            return correct(self._file, transcript, glossary, earlier)
        return correct(
            self._file, transcript, Glossary(glossary.terms, record.corrected)
        )

    def apply(self, transcript: SavedTranscript, has_earlier: bool) -> SavedTranscript:
        """`has_earlier` says that the transcript has had the edits in the record."""
        return self._correct(self._rename(transcript, has_earlier), has_earlier)

    def is_due(self, saved: Path | None) -> bool:
        """Whether an edit would change the outputs. `saved` is their JSON, if they have
        one. Corrections that find nothing in it count as made."""
        done = _find_done(self._glossary, self._record.corrected)
        has_corrections = len(done) < len(self._glossary.corrections)
        if not saved:
            has_renames = not self._names.items() <= self._record.renamed.items()
            return has_renames or has_corrections
        if not (self._names or has_corrections):
            return False
        transcript = load_transcript(saved)
        if self._find_renames(transcript):
            return True
        if any(transcript.correct(self._glossary, done)[1].values()):
            return True
        self._correct(transcript, has_earlier=True)
        return False
