# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the tokens of a stretch of text, and from them a word's probability."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from .segment import ScoredToken, TimedWord


def tokens_between(
    tokens: Sequence[ScoredToken], start: int, stop: int
) -> list[ScoredToken]:
    """The tokens of a stretch of their text, cut to that stretch."""
    found, first = [], 0
    for token in tokens:
        last = first + len(token.text)
        # A token that is part of a character has no text, and goes with what follows.
        if first < stop and (last > start or first == start):
            text = token.text[max(0, start - first) : stop - first]
            found.append(replace(token, text=text))
        first = last
    return found


def with_probabilities(
    words: Sequence[TimedWord], tokens: Sequence[ScoredToken]
) -> tuple[TimedWord, ...]:
    scored, stop = [], 0
    for word in words:
        stop += len(word.text)
        if own := tokens_between(tokens, stop - len(word.text.lstrip()), stop):
            word = replace(word, probability=fmean(math.exp(t.logprob) for t in own))
        scored.append(word)
    return tuple(scored)
