# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A glossary: terms for the model to expect, and corrections of what it mishears."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ..transcript.segment import Segment
from .list_file import parse_entries, read_text
from .phrases import PhraseFinder
from .replacing import in_its_place, replace_matches

# One correction's result may be another's mistake, up to this many in a row.
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Glossary:
    terms: list[str] = field(default_factory=list)
    corrections: dict[str, str] = field(default_factory=dict)
    """The right text for each wrong one."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Each line has a term, or a correction as `wrong -> right`."""
        terms, corrections, key = [], {}, PhraseFinder([]).key
        seen: dict[str, str] = {}
        for entry in parse_entries(text):
            if entry.right is None:
                terms.append(entry.left)
            elif key(entry.left) not in seen:
                seen[key(entry.left)] = corrections[entry.left] = entry.right
            elif (earlier := seen[key(entry.left)]) != entry.right:
                raise entry.refuse(
                    f"corrects what is already corrected to {earlier!r}."
                )
        glossary = cls(list(dict.fromkeys(terms)), corrections)
        # Corrections that go round in a circle show on their own wrong texts.
        glossary.apply([Segment(0, 0, None, " | ".join(corrections))])
        return glossary

    @classmethod
    def load(cls, path: Path | str) -> Self:
        return cls.parse(read_text(path))

    def apply(
        self, segments: Sequence[Segment], done: Collection[str] = ()
    ) -> tuple[list[Segment], dict[str, int]]:
        """The corrected segments, which a second call would not change, and how often
        each wrong text was corrected. Those in `done` are not looked for."""
        due = {old: new for old, new in self.corrections.items() if old not in done}
        finder = PhraseFinder(due)
        # With `Ada -> Ada Lovelace`, the "Ada" of "Ada Lovelace" is no mistake.
        keys = set(map(finder.key, self.corrections))
        rights = {
            right: right
            for right in (*self.terms, *self.corrections.values())
            if finder.key(right) not in keys and finder.find_in(right)
        }
        new_texts = due | rights
        finder, counts = PhraseFinder(new_texts), Counter(dict.fromkeys(due, 0))
        for _ in range(_MOST_ROUNDS):
            changes = []
            for match in finder.find(segments):
                new = in_its_place(segments, match, new_texts[match.phrase])
                parts = [segments[i].text[start:stop] for i, start, stop in match.spans]
                if new not in (" ".join(parts), "".join(parts)):
                    changes.append((match, new))
            if not changes:
                return list(segments), dict(counts)
            counts.update(match.phrase for match, _ in changes)
            segments = replace_matches(segments, changes)
        wrong = changes[0][0].phrase
        raise ValueError(f"The corrections keep bringing {wrong!r} back.")
