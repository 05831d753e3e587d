# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the place in a prediction, or in a request's own tokens, to draft from.

Each place scores points for how well the tokens before it match the request's last
ones. A place in the prediction then pays for its distance from where the request was
last seen, so that a short match counts only nearby and a long one anywhere.

`speculator.py` has the same search as a Triton kernel. This one runs on the host.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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


class Proposal(NamedTuple):
    tokens: np.ndarray
    matches: int
    """How many of the last `WINDOW` tokens equal those before the chosen place."""
    is_predicted: bool
    """Whether the tokens are the prediction's, and not the request's own."""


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


@dataclass
class Search:
    """One request's way through its prediction."""

    prediction: np.ndarray
    place: int = 0
    """The prediction's best place at the last proposal."""
    anchor: int = 0
    """Where the last run of matches ended. An insertion does not move it."""
    run: int = -1
    """The run before `place`, or -1 if the last proposal was not from there."""

    def propose(self, tokens: np.ndarray, num_new: int, width: int) -> Proposal:
        """What may follow `tokens`. The last step has added `num_new` of them."""
        # If the last token replaced one of the prediction, the request is here.
        expected = self.place + num_new
        if self.run >= 0 and self.run + num_new - 1 >= ANCHOR_RUN:
            self.anchor = expected - 1

        matches, run = _compare(tokens, tokens)
        scores = _points(matches, run) - HISTORY_COST
        start = _last_best(scores)
        # A match close to the end is a repetition, and is drafted as one.
        own = Proposal(np.resize(tokens[start:], width), int(matches[start]), False)
        own_score, self.run = scores[start], -1
        if not len(self.prediction):
            return own

        places = np.arange(len(self.prediction))
        skip = SKIP_COST * _doublings(np.maximum(places - expected, 0))
        cost = np.minimum(
            np.where(places >= expected - 1, skip, FAR_COST),
            ANCHOR_COST * (1 + _doublings(abs(places - self.anchor - 1))),
        )
        matches, run = _compare(self.prediction, tokens)
        scores = _points(matches, run) - np.minimum(cost, FAR_COST)
        self.place = start = _last_best(scores)
        if scores[start] < own_score:
            return own
        self.run = int(run[start])
        return Proposal(self.prediction[start:][:width], int(matches[start]), True)
