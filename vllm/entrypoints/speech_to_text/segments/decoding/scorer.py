# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Carries the logprobs of a model's raw output over to the words of its transcript.

The output also holds times, speakers and syntax, whose tokens are left out. A token
that wrote parts of two words counts for both.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace

from ..transcript.segment import ScoredToken, Segment, TextDelta


class Scorer:
    """Follows one answer. Tell it the tokens, and then the events made from them."""

    def __init__(self) -> None:
        # Where each token ends in the output. Text that the model was given, and did
        # not write, has no logprob.
        self._ends = [0]
        self._logprobs: list[float | None] = [None]
        self._position = 0
        self._open_segment: list[ScoredToken] = []

    def add(self, text: str, tokens: Iterable[tuple[str, float | None]]) -> None:
        """More output, with the text and the logprob of each of its tokens."""
        stop = self._ends[-1] + len(text)
        for piece, logprob in tokens:
            self._ends.append(min(stop, self._ends[-1] + len(piece)))
            self._logprobs.append(logprob)
        # Tokens that share a character may not add up to the text.
        self._ends[-1] = stop

    def rewind(self, length: int) -> None:
        """Forget the output after `length`."""
        while len(self._ends) > 1 and self._ends[-2] >= length:
            self._ends.pop()
            self._logprobs.pop()
        self._ends[-1] = min(self._ends[-1], length)

    def _tokens(self, text: str, end: int) -> tuple[ScoredToken, ...]:
        """Divide `text`, which the output has just before `end`, among its tokens."""
        # Escapes make a word longer in the output. Where the first word of a segment
        # begins is not known, so its start is taken from its length.
        start = end - len(text)
        if self._open_segment and self._position < end:
            start = self._position
        tokens, done = [], 0
        for index in range(bisect_right(self._ends, start), len(self._ends)):
            cut = max(done, len(text) - max(0, end - self._ends[index]))
            if (logprob := self._logprobs[index]) is not None:
                tokens.append(ScoredToken(text[done:cut], logprob))
            done = cut
            if self._ends[index] >= end:
                break
        self._position = end
        return tuple(tokens)

    def score(self, event: TextDelta | Segment) -> TextDelta | Segment:
        if isinstance(event, Segment):
            tokens, self._open_segment = tuple(self._open_segment), []
        else:
            tokens = self._tokens(event.text, event.offset)
            self._open_segment += tokens
        return replace(event, tokens=tokens)
