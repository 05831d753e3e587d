# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the place in a prediction, or in a request's own tokens, to draft from.

Each place scores points for how well the tokens before it match the request's last
ones. A place in the prediction then pays for its distance from where the request was
last seen, so that a short match counts only nearby and a long one anywhere. The draft
is read from the best place, except within a phrase of the model's template.

`speculator.py` has the same search as a Triton kernel. This one runs on the host.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .template import END, OUTSIDE, Cursor, Template, repeats

# This many last tokens are compared, and each equal one scores a point.
WINDOW = 16
# The last token scores more, and so does each of the last few while all are equal.
LAST_POINTS, RUN_POINTS, RUN = 16, 14, 3
# A place pays the least of three costs. The first is for skipping ahead, and the
# second for going back to the anchor. Both rise with each doubling of the distance.
SKIP_COST, ANCHOR_COST, FAR_COST = 12, 9, 69
# What every place in the request's own tokens pays.
HISTORY_COST = 30
# This many matching tokens in a row move the anchor.
ANCHOR_RUN = 2
# Within a phrase, the source is searched this far ahead for the same fixed token.
REACH = 8
# After a pause in drafting, the template catches up with at most this many tokens.
CATCH_UP = 256


class Proposal(NamedTuple):
    tokens: list[int]
    likely: int
    """How many of them are worth verifying where each one costs time."""


def _compare(source: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place in `source`: the matches before it, and the last unbroken run."""
    matches, run = np.zeros((2, len(source)), np.int16)
    for back in range(1, min(WINDOW, len(tokens), len(source)) + 1):
        equal = source[:-back] == tokens[-back]
        matches[back:] += equal
        if back <= RUN:
            run[back:] += equal & (run[back:] == back - 1)
    return matches, run


def _points(matches: np.ndarray, run: np.ndarray) -> np.ndarray:
    return matches + RUN_POINTS * run + LAST_POINTS * np.minimum(run, 1)


def _doublings(distance: np.ndarray) -> np.ndarray:
    return np.frexp(distance.astype(np.float32) + 1)[1] - 1


def _last_best(scores: np.ndarray) -> int:
    return len(scores) - 1 - int(scores[::-1].argmax())


class Search:
    """One request's way through its prediction and through the model's template."""

    def __init__(
        self, prediction: np.ndarray, template: Template, prompt_length: int
    ) -> None:
        self._prediction, self._template = prediction, template
        # The request's tokens at the last proposal.
        self._seen = prompt_length
        # The prediction's best place at the last proposal.
        self._place = 0
        # Where the last run of matches ended. An insertion does not move it.
        self._anchor = 0
        # The run before that place, or -1 if the last proposal was not from there.
        self._run = -1
        self._cursor, self._values = Cursor(), list(template.values)
        # Until the prediction has been wrong within a phrase, it drafts phrases too.
        self._has_erred = False

    def propose(self, tokens: np.ndarray, width: int) -> Proposal:
        """What may follow `tokens`, which are the prompt and the answer so far."""
        num_new, self._seen = len(tokens) - self._seen, len(tokens)
        for previous, token in pairwise(tokens[-min(num_new, CATCH_UP) - 1 :].tolist()):
            self._template.remember(self._values, self._cursor, token)
            self._cursor = self._template.advance(self._cursor, previous, token)
        cursor, last = self._cursor, int(tokens[-1])
        is_inside = self._template.entries[cursor.entry] != END

        matches, run = _compare(tokens, tokens)
        scores = _points(matches, run) - HISTORY_COST
        start, most = _last_best(scores), width * REACH
        if len(self._prediction):
            trust = 1 + self._move(tokens, num_new, scores[start])
            self._has_erred |= is_inside and self._run <= 0
            if self._run >= 0 or is_inside:
                source = self._prediction[self._place :][:most].tolist()
                if not self._has_erred:
                    return Proposal(source[:width], trust)
                return self._draft(source, True, trust, cursor, last, width)
        if not (is_inside or run[start] or self._template.guess == OUTSIDE):
            return self._draft([], False, -1, Cursor(self._template.guess), last, width)
        # A match close to the end is a repetition, and is drafted as one.
        source = np.resize(tokens[start:][:most], most).clip(0).tolist()
        return self._draft(source, False, int(matches[start]) // 3, cursor, last, width)

    def _move(self, tokens: np.ndarray, num_new: int, own_score: int) -> int:
        """Find the best place in the prediction, and count the matches before it."""
        # If the last token replaced one of the prediction, the request is here.
        expected = self._place + num_new
        if self._run >= 0 and self._run + num_new - 1 >= ANCHOR_RUN:
            self._anchor = expected - 1
        places = np.arange(len(self._prediction))
        skip = SKIP_COST * _doublings(np.maximum(places - expected, 0))
        cost = np.minimum(
            np.where(places >= expected - 1, skip, FAR_COST),
            ANCHOR_COST * (1 + _doublings(abs(places - self._anchor - 1))),
        )
        matches, run = _compare(self._prediction, tokens)
        scores = _points(matches, run) - np.minimum(cost, FAR_COST)
        self._place = place = _last_best(scores)
        self._run = int(run[place]) if scores[place] >= own_score else -1
        return int(matches[place])

    def _draft(
        self,
        source: list[int],
        is_predicted: bool,
        trust: int,
        cursor: Cursor,
        previous: int,
        width: int,
    ) -> Proposal:
        """Take tokens from the template within a phrase, and from `source` elsewhere.
        The draft counts as likely until it has taken `trust` tokens of the latter."""
        template, draft, likely = self._template, [], 0
        for _ in range(width):
            entry, ahead = template.entries[cursor.entry], source[:REACH]
            token, is_value = entry, False
            if entry == END:
                if not source:
                    break
                token, trust = source[0], trust - 1
            elif entry < END:
                token = template.entries[cursor.entry + 1]
                value = self._values[template.value_index(cursor)]
                # If the field's end is near, the prediction has this field too.
                if is_predicted and not repeats(entry) and token in ahead:
                    token = source[0]
                elif value != END:
                    token, is_value = value, True
            if not is_value and token in ahead:
                source = source[ahead.index(token) + 1 :]
            draft.append(token)
            likely += trust >= 0
            cursor, previous = template.advance(cursor, previous, token), token
        return Proposal(draft, likely)
