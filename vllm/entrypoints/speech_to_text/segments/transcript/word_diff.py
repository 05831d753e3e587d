# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the words that an edit has left alone.

difflib takes time that grows with the square of a text's length. Here the two texts
are read side by side, so the time grows as the length does.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import regex as re

# After a difference, the texts are taken to agree again where this many words in a
# row do. What lies between is searched with half as many, and so on down to one.
_LONGEST_RUN = 8
_UNSPOKEN = re.compile(r"[\p{P}\s]+")


def word_key(word: str) -> str:
    """What a word keeps when only its case or its punctuation changes."""
    word = unicodedata.normalize("NFKC", word).casefold()
    return _UNSPOKEN.sub("", word) or word.strip()


def same_words(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The index in `old` and in `new` of each word that both have, in order."""

    def next_run(olds: range, news: range, size: int) -> tuple[int, int]:
        """Where the nearest run of `size` words starts that both have."""
        in_old: dict[tuple[str, ...], int] = {}
        in_new: dict[tuple[str, ...], int] = {}
        sides = (old, olds, in_old), (new, news, in_new)
        if min(len(olds), len(news)) >= size:
            for step in range(max(len(olds), len(news)) - size + 1):
                for words, indices, seen in sides:
                    if step + size <= len(indices):
                        first = indices[step]
                        seen.setdefault(
                            run := tuple(words[first : first + size]), first
                        )
                        if run in in_old and run in in_new:
                            return in_old[run], in_new[run]
        return olds.stop, news.stop

    def match(olds: range, news: range, size: int) -> Iterator[tuple[int, int]]:
        while size and olds and news:
            i, j = next_run(olds, news, size)
            yield from match(range(olds.start, i), range(news.start, j), size // 2)
            while i in olds and j in news and old[i] == new[j]:
                yield i, j
                i, j = i + 1, j + 1
            olds, news = range(i, olds.stop), range(j, news.stop)

    return list(match(range(len(old)), range(len(new)), _LONGEST_RUN))
