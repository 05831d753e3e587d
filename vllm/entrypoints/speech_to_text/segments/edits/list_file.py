# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads the lists that people write by hand: a glossary, or the names to redact."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import regex as re

from ..transcript.words import printable

# A word processor makes some of these out of `->`.
_ARROW = re.compile(r"[-–—=]+>|[→⇒⟶➔]")


class Entry(NamedTuple):
    """A line: `left`, or `left -> right`."""

    line: int
    left: str
    right: str | None

    def refuse(self, reason: str) -> ValueError:
        return ValueError(f"Line {self.line} {reason}")


def read_text(path: Path | str) -> str:
    data = Path(path).read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError("The file is not plain text in UTF-8.") from None


def parse_entries(text: str) -> Iterator[Entry]:
    for number, line in enumerate(text.splitlines(), 1):
        # Files that were joined have a byte order mark where each began.
        line = line.replace("\ufeff", "").strip()
        if not line or line.startswith("#"):
            continue
        left, *right = sides = [side.strip() for side in _ARROW.split(line)]
        entry = Entry(number, printable(left), printable(right[0]) if right else None)
        if right[1:]:
            raise entry.refuse("has more than one ->.")
        if not all(map(printable, sides)):
            raise entry.refuse("needs text on both sides of its ->.")
        if any("\t" in side for side in sides):
            raise entry.refuse("has a tab. Put -> between a text and its replacement.")
        if re.search(r"(?!\t)\p{Cc}", line):
            raise entry.refuse("has a control character.")
        yield entry
