# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds when each word is said, from scores of its letters at each frame.

Letters follow each other, each for a random number of frames, and a pause may come
after any word. All ways to fit the text to the audio are weighed by the
forward-backward algorithm, and each time is the median over them. So where the audio
says little, the words are spread evenly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import regex as re

from .letter_sounds import GAP, letter_kinds
from .words import Boundary, boundary_between

_TAG = re.compile(r"\[[\p{L} _/&,-]{1,32}\]")
_PAUSE_ODDS = {Boundary.WORD: 3e-4, Boundary.CLAUSE: 7e-3, Boundary.SENTENCE: 2.7}
# The first guess at a letter's length gives speech this share of the time.
_SPEECH_SHARE = 0.8
# In frames for each letter: an unhurried pace, and one at which nobody speaks.
_CALM_PACE, _ABSURD_PACE = 4.5, 8.0
# One search takes about this many pairs of a letter and a frame, within these frames.
_CELLS = 5e6
_FEWEST_FRAMES, _MOST_FRAMES = 2500, 8000


@dataclass(frozen=True, slots=True)
class _Word:
    kinds: list[int]
    """Empty for a tag such as `[Music]`, which lasts until the next word."""
    pause_odds: float
    marks: list[int]
    """For each letter, the row of what an aligner heard of it, or -1."""


def spoken_parts(words: Sequence[str]) -> list[str]:
    """The words, with spaces in place of tags such as `[Music]`."""
    spoken = _TAG.sub(lambda tag: " " * len(tag[0]), "".join(words))
    edges = accumulate(map(len, words), initial=0)
    return [spoken[start:end] for start, end in pairwise(edges)]


def _read(words: Sequence[str], rows: Sequence[Sequence[int]]) -> list[_Word]:
    kinds = list(map(letter_kinds, spoken_parts(words)))
    is_tag = [not own and bool(letter_kinds(w)) for w, own in zip(words, kinds)]
    read = []
    for i, (word, own) in enumerate(zip(words, kinds)):
        boundary = Boundary.SENTENCE
        if i + 1 < len(words):
            boundary = boundary_between(word, words[i + 1], words[max(0, i - 1)])
        # The last word of a clause is drawn out.
        gaps = [] if is_tag[i] else [GAP] * (3 if boundary else 1)
        odds = 0 if any(is_tag[i : i + 2]) else _PAUSE_ODDS[boundary]
        marks = [-1] * (len(own) + len(gaps))
        for number, row in enumerate(rows[i] if marks else ()):
            marks[number * len(own) // len(rows[i])] = row
        read.append(_Word([*own, *gaps], odds, marks))
    return read


def _find_next(
    words: Sequence[_Word], scores: np.ndarray, heard: np.ndarray, first: int
) -> np.ndarray:
    """The frames of the first of `words`, from frame `first` on. A long segment is
    searched a part at a time, and the end of each part is left to the next."""
    from .word_lattice import Text, fit, frame_odds, length_odds

    letters = np.cumsum([len(word.kinds) for word in words])
    total, left = max(1, letters[-1]), scores.shape[1] - first
    size = min(left, max(int(_CELLS / total), _FEWEST_FRAMES), _MOST_FRAMES)
    is_last = size == left
    pace = _SPEECH_SHARE * left / total
    if pace > _ABSURD_PACE or not all(word.kinds for word in words):
        pace = min(pace, _CALM_PACE)
    if not is_last:
        words = words[: 1 + letters.searchsorted(1.5 * size / pace)]
    text = Text(
        np.append(0, letters),
        np.array([word.pause_odds for word in words], float),
        np.array([kind for word in words for kind in word.kinds], int),
        np.array([mark for word in words for mark in word.marks], int),
        np.array(heard[:, first : first + size + 1], float, order="C"),
    )
    odds = frame_odds(scores[:, first : first + size])
    # The first round tells how long a letter really takes.
    for _ in range(2):
        frames = fit(text, odds, length_odds(pace), is_last)
        spoken = [b - a for (a, b), word in zip(frames.tolist(), words) if word.kinds]
        pace = max(1, sum(spoken)) / max(1, letters[len(frames) - 1])
        pace = min(pace, _ABSURD_PACE)
    if not is_last:
        frames = frames[: max(1, frames[:, 0].searchsorted(2 * size // 3))]
    return first + frames


def find_words(
    words: Sequence[str],
    scores: np.ndarray,
    heard: np.ndarray | None = None,
    rows: Sequence[Sequence[int]] | None = None,
) -> np.ndarray:
    """The frames at which each word starts and ends: [words, 2].

    Args:
        words: As `split_words` gives them.
        scores: As `score_letters` gives them.
        heard: For each letter that an aligner knows, the odds that it starts at each
            frame, and at the end of the last.
        rows: For each word, the rows of `heard` that spell it.

    """
    read = _read(words, rows or [()] * len(words))
    heard = np.empty((0, 0)) if heard is None else heard
    found: list[np.ndarray] = []
    while len(found) < len(read):
        first = min(found[-1][1] if found else 0, scores.shape[1] - 1)
        found += list(_find_next(read[len(found) :], scores, heard, first))
    return np.maximum.accumulate(np.ravel(found)).reshape(-1, 2)


def load_search() -> None:
    """Do now what would hold up the first search for seconds: compile its loops."""
    find_words(["a"], np.zeros((GAP + 2, 1)))
