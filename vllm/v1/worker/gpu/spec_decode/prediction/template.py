# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Follows a request through the fixed format in which some models always answer.

A model describes its format as phrases: fixed text with fields in it. Once an answer
is inside a phrase, the rest of that phrase is drafted, and each field is expected to
have the value that a field of the same name had last.

`speculator.py` has the same rules in a Triton kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

# The most entries in a template, names of fields, and tokens in a value with its end.
SIZE, NAMES, VALUE_SIZE = 128, 4, 16
# What ends a phrase or a value. A token is not negative, and a field is below this.
END = -1
# The last entry is always an end, so a cursor there is in no phrase.
OUTSIDE = SIZE - 1


class Field(NamedTuple):
    """A short value between two pieces of fixed text."""

    name: str
    first: str = ""
    """The value to expect until the answer has given one."""
    repeats: bool = False
    """Whether the last value is a better guess than a prediction's."""


Phrase = Sequence[str | Field]


class Cursor(NamedTuple):
    entry: int = 0
    offset: int = 0
    """How many tokens of a field's value have been written."""


def repeats(field: int) -> bool:
    """`Field.repeats`, from the field's entry in a template."""
    return field % 2 == 1


@dataclass(frozen=True)
class Template:
    """A model's phrases in tokens. The default has none."""

    entries: Sequence[int] = (END,) * SIZE
    """Tokens, ends and fields. A field is `-2 - 2 * name - repeats`."""
    values: Sequence[int] = (END,) * (NAMES * VALUE_SIZE)
    """The first value of each name."""
    guess: int = OUTSIDE
    """The entry to draft from when nothing matches."""

    @classmethod
    def encode(
        cls, phrases: Sequence[Phrase], encode: Callable[[str], list[int]]
    ) -> "Template":
        """An answer opens with the first phrase. The second is the likeliest to come
        in the middle of free text. Text must be cut between tokens at each field."""
        entries: list[int] = []
        names: dict[str, int] = {}
        values = list(cls.values)
        for phrase in phrases:
            for part in phrase:
                if isinstance(part, str):
                    entries += encode(part)
                    continue
                name = names.setdefault(part.name, len(names))
                entries.append(-2 - 2 * name - part.repeats)
                first = encode(part.first)
                values[name * VALUE_SIZE : name * VALUE_SIZE + len(first)] = first
            entries.append(END)
        if len(entries) > SIZE or len(names) > NAMES:
            raise ValueError(f"Phrases may have {SIZE} tokens and {NAMES} names.")
        guess = entries.index(END) + 1
        return cls(entries + [END] * (SIZE - len(entries)), values, guess)

    def value_index(self, cursor: Cursor) -> int:
        """Where the token of a field's value is kept."""
        return (-2 - self.entries[cursor.entry]) // 2 * VALUE_SIZE + cursor.offset

    def advance(self, cursor: Cursor, previous: int, token: int) -> Cursor:
        """The cursor after `token`, which came after `previous`."""
        entry, offset = cursor
        if self.entries[entry] == token:
            return Cursor(entry + 1)
        if self.entries[entry] < END:
            if self.entries[entry + 1] == token:
                return Cursor(entry + 2)
            if offset < VALUE_SIZE - 1:
                return Cursor(entry, offset + 1)
        # A later phrase is entered at its first token, and any phrase at two in a row.
        for after, (before, entry) in enumerate(pairwise(self.entries), 2):
            if entry == token and before in (previous, END):
                return Cursor(after)
        return Cursor(OUTSIDE)

    def remember(self, values: list[int], cursor: Cursor, token: int) -> None:
        """Note a token of the answer in `values`, if it is in a field or ends one."""
        if self.entries[cursor.entry] < END:
            index = self.value_index(cursor)
            if token == self.entries[cursor.entry + 1]:
                rest = VALUE_SIZE - cursor.offset
                values[index : index + rest] = [END] * rest
            else:
                values[index] = token
