# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The inner loops of `word_search`, which Numba compiles.

They move weights, one for each edge between frames, over a letter or a pause: forward
in time, or with `back` from its end to its start.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .compiled import compiled
from .letter_sounds import GAP

# The rows of `frame_odds` that follow the kinds of letter.
PAUSE, _TAG = GAP + 1, GAP + 2
# The odds of skipping ahead by any time, so that some way always reaches the end.
_LEAST = 1e-140


class Text(NamedTuple):
    """Words in a row."""

    firsts: np.ndarray
    """The index of each word's first letter, and last the number of letters."""
    pause_odds: np.ndarray
    """After each word."""
    kinds: np.ndarray
    marks: np.ndarray
    """For each letter, its row of `heard`, or -1."""
    heard: np.ndarray
    """The odds that a letter starts at each edge: [rows, edges]."""


def frame_odds(scores: np.ndarray) -> np.ndarray:
    """The odds of each kind of letter, of a pause and of a tag, with an empty frame
    at each end: [kinds + 2, frames + 2]."""
    # Measured from the likelier of speech and a pause, weights stay in range.
    speech = ndimage.uniform_filter1d(scores[:GAP].mean(axis=0), 5).clip(0)
    odds = np.zeros((_TAG + 1, len(speech) + 2))
    odds[:PAUSE, 1:-1] = np.exp(scores[:-1] - speech)
    odds[PAUSE:, 1:-1] = np.exp([-speech, scores[-1] - speech])
    return odds


def length_odds(pace: float) -> np.ndarray:
    """Poisson's probability that a letter lasts 0, 1, 2, ... frames."""
    ratios = pace / np.arange(1, int(2.5 * pace) + 5)
    return np.cumprod([np.exp(-pace), *ratios])


@compiled
def cross_letter(
    weights: np.ndarray, odds: np.ndarray, lengths: np.ndarray, back: bool
) -> np.ndarray:
    """A sum over the letter's lengths, by Horner's rule: each step moves the sum on
    by one frame, and adds the ways in which the letter is a frame shorter."""
    size, steps = len(weights), len(lengths)
    crossed = odds[1:] if back else odds[:-1]
    # The view slides over this, which moves the sum without a copy.
    room = moved = np.zeros(size + steps)
    for step in range(steps):
        moved = room[step if back else steps - 1 - step :][:size]
        share = lengths[steps - 1 - step]
        for at in range(size):
            moved[at] = moved[at] * crossed[at] + share * weights[at]
    return moved


@compiled
def cross_pause(weights: np.ndarray, odds: np.ndarray, back: bool) -> np.ndarray:
    """Any length is as likely, so this is a running sum."""
    size, total = len(weights), 0.0
    moved = np.empty(size)
    for step in range(size):
        at = size - 1 - step if back else step
        moved[at] = total = total * odds[at + back] + weights[at]
    return moved


@compiled
def rescale(weights: np.ndarray, back: bool) -> float:
    """Divide by the peak in place, and return its log."""
    top, peak = 0, 0.0
    for at in range(len(weights)):
        if weights[at] > peak:
            top, peak = at, weights[at]
    peak += _LEAST**2
    for at in range(len(weights)):
        is_ahead = at <= top if back else at >= top
        weights[at] = weights[at] / peak + is_ahead * _LEAST
    return np.log(peak)


@compiled
def _cross_word(
    weights: np.ndarray,
    text: Text,
    word: int,
    odds: np.ndarray,
    lengths: np.ndarray,
    back: bool,
) -> tuple[np.ndarray, float]:
    """The weights on the word's other side, and the log of their scale."""
    first, count = text.firsts[word], text.firsts[word + 1] - text.firsts[word]
    scale = 0.0
    if not count:
        weights = cross_pause(weights, odds[_TAG], back)
    for step in range(count):
        i = count - 1 - step if back else step
        mark = text.marks[first + i]
        if mark >= 0 and not back:
            weights = weights * text.heard[mark]
        weights = cross_letter(weights, odds[text.kinds[first + i]], lengths, back)
        if mark >= 0 and back:
            weights = weights * text.heard[mark]
        if i % 16 == 15:
            scale += rescale(weights, back)
    return weights, scale + rescale(weights, back)


@compiled
def _median(forward: np.ndarray, backward: np.ndarray) -> int:
    total = before = 0.0
    for at in range(len(forward)):
        total += forward[at] * backward[at]
    for at in range(len(forward)):
        before += forward[at] * backward[at]
        if before >= total / 2:
            break
    return at


@compiled
def _edge(text: Text, word: int, odds: np.ndarray, back: bool) -> np.ndarray:
    """The weights at the outer side of the first word, or of the last."""
    weights = np.zeros(odds.shape[1] - 1)
    weights[-1 if back else 0] = 1
    is_tag = text.firsts[word] == text.firsts[word + 1]
    return weights if is_tag else cross_pause(weights, odds[PAUSE], back)


@compiled
def fit(text: Text, odds: np.ndarray, lengths: np.ndarray, is_last: bool) -> np.ndarray:
    """The frames of all words, or else of as many as fill the frames: [words, 2]."""
    # As variables, these do not make Numba compile each function once for each.
    ahead, back = np.bool_(False), np.bool_(True)
    weights = _edge(text, np.int64(0), odds, ahead)
    forward = []
    count, best_fill, scale = 0, -np.inf, 0.0
    for word, pause_odds in enumerate(text.pause_odds):
        ends, gain = _cross_word(weights, text, word, odds, lengths, ahead)
        scale += gain
        forward.append((weights, ends))
        paused = cross_pause(ends, odds[PAUSE], ahead)
        weights = ends + pause_odds * paused
        # A word that reaches the end only by skipping does not fill the frames.
        fill = scale + np.log(paused[-1]) if paused[-1] > _LEAST**0.8 else -np.inf
        if is_last or fill >= best_fill:
            count, best_fill = word + 1, fill

    frames = np.empty((count, 2), np.int64)
    weights = _edge(text, count - 1, odds, back)
    for word in range(count - 1, -1, -1):
        starts, _ = _cross_word(weights, text, word, odds, lengths, back)
        frames[word, 0] = _median(forward[word][0], starts)
        frames[word, 1] = _median(forward[word][1], weights)
        paused = cross_pause(starts, odds[PAUSE], back)
        weights = starts + text.pause_odds[word - 1] * paused
    return frames
