# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Replaces the names of a list with labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import regex as re

from ..transcript.segment import Segment
from .list_file import parse_entries, read_text
from .name_finder import FileNameFinder, NameFinder
from .phrases import IN_WORD, Match, Span
from .replacing import replace_matches

_COMMA = re.compile(r"[,;，、；،]")
_OTHER_ARROW = re.compile(r"[=>:|]")
_CAPITALISED = re.compile(rf"(?<!{IN_WORD})\p{{Lu}}{IN_WORD}{{2,}}")
# "Aiden" and "Aidan" are 0.8 alike by difflib's measure, and "And" and "Ada" 0.67.
_ALIKE = 0.75


@dataclass(frozen=True)
class RedactionReport:
    found: Counter[str]
    """How often each listed name was replaced, which may be never."""
    similar: Counter[str]
    """Words that stay, though they are like a listed name or a part of one."""


class Redaction:
    def __init__(self, labels: Mapping[str, str]) -> None:
        """`labels` has the label of each name."""
        self.labels = dict(labels)
        self._finder = NameFinder(labels)
        self._file_finder = FileNameFinder(labels)
        if not labels:
            raise ValueError("There is no name in the list.")
        for name, label in labels.items():
            if not (self._finder.key(name) and label.strip()):
                raise ValueError(f"{name!r} needs a letter or a digit, and a label.")
            if listed := self.names_in(label):
                raise ValueError(
                    f"The label {label!r} has the name {listed[0]!r} in it."
                )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Each line has one person's names, with commas between them, and may end in
        `-> label`."""
        labels, key = {}, NameFinder([]).key
        seen: dict[str, str] = {}
        for number, entry in enumerate(parse_entries(text), 1):
            if sign := _OTHER_ARROW.search(entry.left):
                raise entry.refuse(f"has a {sign[0]}. Put -> before a label.")
            label = entry.right or f"[Name {number}]"
            for name in filter(key, map(str.strip, _COMMA.split(entry.left))):
                if key(name) not in seen:
                    seen[key(name)] = labels[name] = label
                elif entry.right not in (None, earlier := seen[key(name)]):
                    raise entry.refuse(
                        f"has {name!r}, whose label is already {earlier!r}. Give a "
                        "name that two people share a line of its own."
                    )
        return cls(labels)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        return cls.parse(read_text(path))

    def names_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(m.phrase for m in self._finder.find_in(text)))

    def _labelled(
        self, text: str, matches: Sequence[Match], labels: Mapping[str, str]
    ) -> str:
        for match in reversed(matches):
            ((_, start, stop),) = match.spans
            text = text[:start] + labels[match.phrase] + text[stop:]
        return text

    def file_name(self, name: str) -> str:
        """A file's or a folder's name, with labels for the names anywhere in it."""
        # Other characters mean something to a file system or a shell.
        labels = {
            listed: " ".join(re.findall(r"[\w-]+", label)) or "_"
            for listed, label in self.labels.items()
        }
        return self._labelled(name, self._file_finder.find_in(name), labels)

    def apply_to_value(self, value: Any, found: Counter[str]) -> Any:
        """Redact every text, key and number of a JSON value, and count in `found`."""
        if isinstance(value, dict):
            return dict(self.apply_to_value(list(value.items()), found))
        if isinstance(value, list | tuple):
            return [self.apply_to_value(item, found) for item in value]
        if value is None or isinstance(value, bool):
            return value
        matches = self._finder.find_in(str(value))
        found.update(match.phrase for match in matches)
        return self._labelled(str(value), matches, self.labels) if matches else value

    def apply_to_speakers(
        self, speakers: Sequence[str], found: Counter[str]
    ) -> dict[str, str]:
        """The new name of each speaker. Two speakers never become one."""
        names: dict[str, str] = {}
        for speaker in speakers:
            name = label = self.apply_to_value(speaker, found)
            number = 1
            while name != speaker and (name in speakers or name in names.values()):
                number += 1
                name = f"{label} ({number})"
            names[speaker] = name
        return names

    def _redact_fields(
        self, segment: Segment, names: Sequence[Span], found: Counter[str]
    ) -> Segment:
        words, stop = [], 0
        for word in segment.words:
            start, stop = stop, stop + len(word.text)
            if word.own_fields:
                # A note on a name may give it away in any spelling.
                is_name = any(s.start < stop and start < s.stop for s in names)
                own = {} if is_name else self.apply_to_value(word.own_fields, found)
                word = replace(word, own_fields=own)
            words.append(word)
        own = self.apply_to_value(segment.own_fields, found)
        return replace(segment, words=tuple(words), own_fields=own)

    def apply(self, segments: Sequence[Segment], found: Counter[str]) -> list[Segment]:
        """Redact the segments' texts and words, and the fields that a user added."""
        matches = self._finder.find(segments)
        found.update(match.phrase for match in matches)
        names = defaultdict(list)
        for span in (span for match in matches for span in match.spans):
            names[span.segment].append(span)
        redacted = replace_matches(
            [self._redact_fields(s, names[i], found) for i, s in enumerate(segments)],
            ((match, self.labels[match.phrase]) for match in matches),
        )
        # Where a segment held only the end of a name, its neighbours now meet.
        return (
            self.apply(redacted, found) if len(redacted) < len(segments) else redacted
        )

    def find_similar(self, texts: Iterable[str]) -> Counter[str]:
        """The capitalised words of redacted texts that may be listed people too.
        A model often misspells a name."""
        key = self._finder.key
        parts = {part for name in self.labels for part in key(name).split()}
        beginnings = tuple(part for part in parts if len(part) > 2)
        of_labels = set(key(" ".join(self.labels.values())).split())

        def is_similar(word: str) -> bool:
            return word not in of_labels and (
                word.startswith(beginnings)
                or bool(get_close_matches(word, parts, 1, _ALIKE))
            )

        words = Counter(word for text in texts for word in _CAPITALISED.findall(text))
        return Counter({w: count for w, count in words.items() if is_similar(key(w))})
