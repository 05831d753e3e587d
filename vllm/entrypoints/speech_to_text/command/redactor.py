# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Redacts a run's transcripts, and sums up what it found in them."""

from collections import Counter

from ..segments.edits.redaction import Redaction, RedactionReport
from ..segments.names import get_names
from ..segments.saved import SavedTranscript
from .progress import say


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Redactor:
    def __init__(self, redaction: Redaction) -> None:
        self.redaction = redaction
        self._reports: list[RedactionReport] = []
        self._named_speakers: list[str] = []

    def redact(self, transcript: SavedTranscript) -> SavedTranscript:
        copy, report = transcript.redact(self.redaction)
        self._reports.append(report)
        labels = tuple(self.redaction.labels.values())
        self._named_speakers += [name for name in get_names(copy) if name not in labels]
        return copy

    def sum_up(self) -> None:
        if not self._reports:
            return
        say("Redacted:")
        for name, label in self.redaction.labels.items():
            counts = [r.found[name] for r in self._reports if r.found[name]]
            found = f"{_plural(sum(counts), 'time')} in {_plural(len(counts), 'file')}"
            say(f"  {name} -> {label}: {found if counts else '0 times, not found'}")
        if similar := sum((report.similar for report in self._reports), Counter[str]()):
            words = (f"{word} ({count})" for word, count in similar.most_common())
            say(f"Not redacted, but like a listed name: {', '.join(words)}.")
        if speakers := sorted(set(self._named_speakers)):
            say(f"Speakers who still have a name: {', '.join(speakers)}.")
