# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts segments into subtitle cues."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CueStyle:
    max_line_width: int = 42
    """In columns. 0 gives one cue of one line for each segment."""
    max_line_count: int = 2
    speaker_labels: bool = True
    names: frozenset[str] = frozenset()
    """Speakers that are shown as they are, even if all digits."""
