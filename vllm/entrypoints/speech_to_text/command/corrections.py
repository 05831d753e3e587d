# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Applies `--glossary`'s corrections, and tells the user what they changed."""

import os
from collections.abc import Mapping

from ..segments.saved import SavedTranscript
from ..segments.transcript.glossary import Glossary
from .inputs import Input
from .progress import say


def find_done(glossary: Glossary, earlier: Mapping[str, str]) -> set[str]:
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
    if len(done := find_done(glossary, earlier)) == len(corrections):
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
