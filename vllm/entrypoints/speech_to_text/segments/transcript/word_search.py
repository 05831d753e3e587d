# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds when each word is said, from scores of its letters at each frame.

Letters follow each other, each for a random number of frames, and a pause may come
after any word. All ways to fit the text to the audio are weighed by the
forward-backward algorithm, and each time is the median over them. So where the audio
says little, the words are spread evenly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import regex as re

from vllm.utils.import_utils import PlaceholderModule

from .letter_sounds import GAP, letter_kinds
from .words import Boundary, boundary_between

try:
    from scipy import ndimage, sparse, special
    from scipy.linalg.blas import dtbsv
except ImportError:
    ndimage = PlaceholderModule("scipy").placeholder_attr("ndimage")
    sparse = PlaceholderModule("scipy").placeholder_attr("sparse")
    special = PlaceholderModule("scipy").placeholder_attr("special")
    dtbsv = PlaceholderModule("scipy").placeholder_attr("dtbsv")

_TAG = re.compile(r"\[[\p{L} _/&,-]{1,32}\]")
_PAUSE_ODDS = {Boundary.WORD: 3e-4, Boundary.CLAUSE: 7e-3, Boundary.SENTENCE: 2.7}
# The first guess at a letter's length gives speech this share of the time.
_SPEECH_SHARE = 0.8
# In frames for each letter: an unhurried pace, and one at which nobody speaks.
_CALM_PACE, _ABSURD_PACE = 4.5, 8.0
# One search takes about this many pairs of a letter and a frame, within these frames.
_CELLS = 5e6
_FEWEST_FRAMES, _MOST_FRAMES = 2500, 8000
# The odds of skipping ahead by any time, so that some way always reaches the end.
_LEAST = 1e-140


@dataclass(frozen=True, slots=True)
class _Word:
    kinds: list[int]
    """Empty for a tag such as `[Music]`, which lasts until the next word."""
    pause_odds: float
    marks: dict[int, np.ndarray]
    """For some of its letters, the odds that they start at each frame."""


def spoken_parts(words: Sequence[str]) -> list[str]:
    """The words, with spaces in place of tags such as `[Music]`."""
    spoken = _TAG.sub(lambda tag: " " * len(tag[0]), "".join(words))
    edges = accumulate(map(len, words), initial=0)
    return [spoken[start:end] for start, end in pairwise(edges)]


def _read(words: Sequence[str], marks: Sequence[Sequence[np.ndarray]]) -> list[_Word]:
    kinds = list(map(letter_kinds, spoken_parts(words)))
    is_tag = [not own and bool(letter_kinds(w)) for w, own in zip(words, kinds)]
    read = []
    for i, (word, own) in enumerate(zip(words, kinds)):
        boundary = Boundary.SENTENCE
        if i + 1 < len(words):
            boundary = boundary_between(word, words[i + 1], words[max(0, i - 1)])
        places = np.linspace(0, len(own), len(marks[i]), endpoint=False).astype(int)
        # The last word of a clause is drawn out.
        gaps = [] if is_tag[i] else [GAP] * (3 if boundary else 1)
        odds = 0 if any(is_tag[i : i + 2]) else _PAUSE_ODDS[boundary]
        read.append(_Word(own + gaps, odds, dict(zip(places.tolist(), marks[i]))))
    return read


def _rescale(weights: np.ndarray, scale: float, back: bool) -> tuple[np.ndarray, float]:
    at = int(weights.argmax())
    peak = weights[at] + _LEAST**2
    weights = weights / peak
    weights[slice(at + 1) if back else slice(at, None)] += _LEAST
    return weights, scale + np.log(peak)


class _Lattice:
    """Moves weights, one for each edge between frames, over a letter or a pause."""

    def __init__(self, scores: np.ndarray, letter_frames: float) -> None:
        self.size = size = scores.shape[1] + 1
        # Measured from the likelier of speech and a pause, weights stay in range.
        speech = ndimage.uniform_filter1d(scores[:GAP].mean(axis=0), 5).clip(0)
        lengths = np.arange(min(size, int(2.5 * letter_frames) + 5))[:, None]
        poisson = special.xlogy(lengths, letter_frames) - special.gammaln(lengths + 1)
        ends = np.minimum(np.arange(size) + lengths, size - 1)
        forward = [
            sparse.dia_array(
                (np.exp(poisson - letter_frames + sums[ends] - sums), -lengths[:, 0]),
                shape=(size, size),
            )
            for sums in np.pad((scores[:-1] - speech).cumsum(axis=1), ((0, 0), (1, 0)))
        ]
        self._letters = forward, [matrix.T for matrix in forward]
        self._pause, self._tag = (
            np.asfortranarray([np.ones(size), -np.exp(np.r_[odds, 0])])
            for odds in (-speech, scores[-1] - speech)
        )

    def edge(self, index: int, pause: bool, back: bool) -> np.ndarray:
        weights = np.zeros(self.size)
        weights[index] = 1
        return self.pause(weights, back) if pause else weights

    def pause(self, weights: np.ndarray, back: bool, tag: bool = False) -> np.ndarray:
        """Any length is as likely, so this is a running sum. BLAS computes that as
        the solution of a system with two diagonals."""
        return dtbsv(1, self._tag if tag else self._pause, weights, lower=1, trans=back)

    def word(
        self, word: _Word, weights: np.ndarray, back: bool
    ) -> tuple[np.ndarray, float]:
        """The weights on the word's other side, and the log of their scale."""
        scale = 0.0
        if not word.kinds:
            weights = self.pause(weights, back, tag=True)
        for i, kind in list(enumerate(word.kinds))[:: -1 if back else 1]:
            mark = word.marks.get(i, 1)
            matrix = self._letters[back][kind]
            weights = (matrix @ weights) * mark if back else matrix @ (weights * mark)
            if i % 16 == 15:
                weights, scale = _rescale(weights, scale, back)
        return _rescale(weights, scale, back)


def _median(weights: np.ndarray) -> int:
    sums = weights.cumsum()
    return int(sums.searchsorted(sums[-1] / 2))


def _fit(words: Sequence[_Word], lattice: _Lattice, is_last: bool) -> np.ndarray:
    """The frames of all words, or else of as many as fill the lattice: [words, 2]."""
    weights = lattice.edge(0, pause=bool(words[0].kinds), back=False)
    forward, fills, scale = [], [], 0.0
    for word in words:
        ends, gain = lattice.word(word, weights, back=False)
        scale += gain
        forward.append((weights, ends))
        paused = lattice.pause(ends, back=False)
        weights = ends + word.pause_odds * paused
        # A word that reaches the end only by skipping does not fill the lattice.
        fills.append(
            scale + np.log(paused[-1]) if paused[-1] > _LEAST**0.8 else -np.inf
        )
    count = len(words) - (0 if is_last else int(np.argmax(fills[::-1])))

    frames = np.empty((count, 2), int)
    weights = lattice.edge(-1, pause=bool(words[count - 1].kinds), back=True)
    for i in reversed(range(count)):
        starts, _ = lattice.word(words[i], weights, back=True)
        frames[i] = _median(forward[i][0] * starts), _median(forward[i][1] * weights)
        weights = starts + words[i - 1].pause_odds * lattice.pause(starts, back=True)
    return frames


def _find_next(words: Sequence[_Word], scores: np.ndarray, first: int) -> np.ndarray:
    """The frames of the first of `words`, from frame `first` on. A long segment is
    searched a part at a time, and the end of each part is left to the next."""
    letters = np.cumsum([len(word.kinds) for word in words])
    total, left = max(1, letters[-1]), scores.shape[1] - first
    size = min(left, int(np.clip(_CELLS / total, _FEWEST_FRAMES, _MOST_FRAMES)))
    is_last = size == left
    pace = _SPEECH_SHARE * left / total
    if pace > _ABSURD_PACE or not all(word.kinds for word in words):
        pace = min(pace, _CALM_PACE)
    if not is_last:
        words = words[: 1 + letters.searchsorted(1.5 * size / pace)]
    part = slice(first, first + size + 1)
    words = [replace(w, marks={i: m[part] for i, m in w.marks.items()}) for w in words]
    # The first round tells how long a letter really takes.
    for _ in range(2):
        frames = _fit(words, _Lattice(scores[:, part][:, :size], pace), is_last)
        spoken = [end - start for (start, end), w in zip(frames, words) if w.kinds]
        pace = max(1, sum(spoken)) / max(1, letters[len(frames) - 1])
        pace = min(pace, _ABSURD_PACE)
    if not is_last:
        frames = frames[: max(1, frames[:, 0].searchsorted(2 * size // 3))]
    return first + frames


def find_words(
    words: Sequence[str],
    scores: np.ndarray,
    marks: Sequence[Sequence[np.ndarray]] | None = None,
) -> np.ndarray:
    """The frames at which each word starts and ends: [words, 2].

    Args:
        words: As `split_words` gives them.
        scores: As `score_letters` gives them.
        marks: For each word, what an aligner heard of each of its letters: the odds
            that the letter starts at each frame, and at the end of the last.

    """
    read = _read(words, marks or [()] * len(words))
    found: list[np.ndarray] = []
    while len(found) < len(read):
        first = min(found[-1][1] if found else 0, scores.shape[1] - 1)
        found += list(_find_next(read[len(found) :], scores, first))
    return np.maximum.accumulate(np.ravel(found)).reshape(-1, 2)
