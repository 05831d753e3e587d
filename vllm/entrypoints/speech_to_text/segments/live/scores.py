# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives the words of a live session their logprobs."""

from itertools import pairwise

import regex as re

from vllm.tokenizers import TokenizerLike

from ..decoding.scorer import Scorer
from ..transcript.segment import ScoredToken, TextDelta
from .session import LiveSession


class LiveScorer(Scorer):
    """Finds a session's words in the tokens that it has just decoded."""

    def __init__(self, session: LiveSession, tokenizer: TokenizerLike) -> None:
        super().__init__()
        self._session = session
        self._tokenizer = tokenizer
        self._scores = session._scores
        self._output = ""

    def score_words(self, text: str) -> TextDelta:
        if not self._session._scores:
            return TextDelta(text, 0)
        if self._session._scores is not self._scores:
            self._scores = self._session._scores
            self._position = len(self._output)
            ids, logprobs = zip(*self._scores)
            # Part of a character decodes as U+FFFD, and counts as no text.
            texts = [
                self._tokenizer.decode(list(ids[:count])).rstrip("\ufffd")
                for count in range(len(ids) + 1)
            ]
            pieces = (after[len(before) :] for before, after in pairwise(texts))
            self.add(texts[-1], zip(pieces, logprobs))
            self._output += texts[-1]
        tokens: list[ScoredToken] = []
        for word in re.findall(r"\s*\S+", text):
            # A word that began in the last window is not found. It takes one token.
            found = self._output.find(word.strip(), self._position)
            start = found if found >= 0 else min(self._position, len(self._output) - 1)
            end = start + (len(word.strip()) if found >= 0 else 1)
            self._position = start - self._output.endswith(" ", 0, start)
            tokens += self.score(TextDelta(word, 0, (), end)).tokens
        return TextDelta(text, 0, tuple(tokens))
