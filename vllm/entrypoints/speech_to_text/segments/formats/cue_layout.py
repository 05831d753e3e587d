# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Chooses where one segment's cues and lines break.

Every break has a cost, and dynamic programming finds the least total, so an early
break can spare a later cue a word alone or a flash.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex as re

from ..transcript.words import Boundary, boundary_between, columns, divide_word

MAX_CUE_MS = 7000
MIN_CUE_MS = 1000
"""A cue that is shown for less is a flash."""
LONG_PAUSE_MS = 1500
"""No cue stays up from one side of such a pause to the other."""
_MAX_CUE_WORDS = 64
"""Bounds the search. Nobody says as many in the time that a cue may last."""

_BREAK_COSTS = {Boundary.SENTENCE: 0.0, Boundary.CLAUSE: 2.0, Boundary.WORD: 7.0}
_CUE_COST = 3.0
_LINE_BREAK_SHARE = 0.5
"""What a break between lines costs, as a share of the same break between cues."""
_IMBALANCE_COST = 8.0
_LONE_WORD_COST = 12.0
_FLASH_COST = 30.0
_STRANDED_COST = 3.0
_SPLIT_PHRASE_COST = 12.0
_NEW_PHRASE_SAVING = 2.0
_RUN_ON_COST = 3.0
"""For a cue that ends one sentence and leaves the next unfinished."""

# Words that belong with the next one, with the one before, and that open a phrase.
_LEANS_FORWARD = re.compile(
    r"an?|the|my|your|his|its|our|their|of|to|in|on|at|by|for|from|with|into|if"
    r"|(?:and|or|but|so),?|I|we|they|he|she|.*\d"
    r"|.*の|[在把被从從对對和与與跟给給很这這那每]|การ|ความ|ที่|จะ|ไม่|ของ|ใน|และ",
    re.IGNORECASE,
)
_LEANS_BACK = re.compile(r"\p{Hiragana}.*|(?:\p{Han}|ครับ|ค่ะ|คะ|นะ|ไหม)\p{P}*")
_OPENS_PHRASE = re.compile(
    r"(?:and|or|but|so),?|because|if|when|while|where|which|who|that|to"
    r"|with|without|for|from|in|on|at|by|about|before|after"
    r"|[在把被从從对對和与與跟]|以及|[并並而]且|但是|因[为為]|所以|如果|และ|แต่|หรือ|เพราะ|โดย",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class CueWord:
    text: str
    """Without white space around it."""
    spaced: bool
    """Whether a space comes before it."""
    start: int
    end: int
    """In milliseconds."""


def fit_words(words: Sequence[CueWord], first_width: int, width: int) -> list[CueWord]:
    """Divide the words that are wider than a line, and their time with them."""
    fitted = []
    for i, word in enumerate(words):
        at, step = 0, (word.end - word.start) / len(word.text)
        for part in divide_word(word.text, width if i else first_width):
            spaced = word.text[at - 1] == " " if at else word.spaced
            start, at = word.start + round(at * step), at + len(part)
            end = word.start + round(at * step)
            if part.strip():
                fitted.append(
                    CueWord(part.strip(), spaced or part[0] == " ", start, end)
                )
    return fitted


def _break_costs(
    words: Sequence[CueWord], boundaries: Sequence[Boundary]
) -> list[float]:
    """What it costs to break before each word, and after the last."""
    costs = [0.0]
    for i, (before, after) in enumerate(pairwise(words), 1):
        cost = _BREAK_COSTS[boundaries[i]]
        is_shortened = boundaries[i] == Boundary.WORD and before.text.endswith(".")
        if is_shortened or _LEANS_FORWARD.fullmatch(before.text):
            cost += _SPLIT_PHRASE_COST
        elif boundaries[i] == Boundary.WORD:
            if _OPENS_PHRASE.fullmatch(after.text):
                cost -= _NEW_PHRASE_SAVING
            elif _LEANS_BACK.fullmatch(after.text):
                cost += _SPLIT_PHRASE_COST
        # A pause of half a second makes any break nearly as good as a sentence's end.
        cost *= 1 - 0.7 * min(1.0, (after.start - before.end) / 500)
        # A break a word or two from a better one leaves those words stranded.
        for distance in (1, 2):
            for j in (i - distance, i + distance):
                if 0 <= j < len(boundaries) and boundaries[j] > boundaries[i]:
                    better = boundaries[j] - boundaries[i]
                    cost += _STRANDED_COST * (better + boundaries[j]) / 3 / distance
        costs.append(cost)
    return [*costs, 0.0]


class Layout:
    """The ways to set a segment's words, each of which fits on a line.

    An `indent` is the columns that a label and its space take on the first line.
    """

    def __init__(
        self,
        words: Sequence[CueWord],
        width: int,
        line_count: int,
        language: str | None = None,
    ) -> None:
        self.words = words
        self._width = width
        self._line_count = line_count
        boundaries = [Boundary.SENTENCE] * (len(words) + 1)
        for i, (a, b) in enumerate(pairwise(words), 1):
            before, following = words[max(0, i - 2)].text, " " * b.spaced + b.text
            boundaries[i] = boundary_between(a.text, following, before, language)
            if _LEANS_FORWARD.fullmatch(a.text):
                boundaries[i] = Boundary.WORD
        self._ends_sentence = [kind == Boundary.SENTENCE for kind in boundaries]
        self._break_costs = _break_costs(words, boundaries)
        # Where each word starts and ends if all are set on one line.
        self._left: list[int] = []
        self._right = [0]
        for word in words:
            self._left.append(self._right[-1] + word.spaced)
            self._right.append(self._left[-1] + columns(word.text))

    def _wraps(
        self, first: int, stop: int, indent: int
    ) -> Iterator[tuple[int, float, tuple[int, ...]]]:
        """For each cue from `first` that fits: its end, and its lines' cost and starts.

        A cue takes as few lines as it can. The sum of their squared widths is least
        when they are equally wide.
        """
        left, right, width = self._left, self._right, self._width
        scale = _IMBALANCE_COST / width**2
        # By where they end: the best lines' count, cost and starts.
        ways: dict[int, tuple[int, float, tuple[int, ...]]] = {}
        if indent:
            ways[first] = (
                1,
                _BREAK_COSTS[Boundary.CLAUSE] + scale * indent**2,
                (first,),
            )
        earliest = first + (not indent)
        for last in range(first + 1, stop + 1):
            total = indent + right[last] - left[first]
            if total <= width:
                ways[last] = (1, scale * total**2, (first,))
                yield last, 0.0, (first,)
                continue
            while right[last] - left[earliest] > width:
                earliest += 1
            count = ways[earliest][0]
            if count == self._line_count:
                return
            best, best_start = float("inf"), earliest
            for start in range(earliest, last):
                lines, cost, starts = ways[start]
                if lines > count:
                    break
                cost += _LINE_BREAK_SHARE * self._break_costs[start]
                cost += scale * (right[last] - left[start]) ** 2
                if start == last - 1 or start == starts[-1] + 1:
                    cost += _LINE_BREAK_SHARE * _STRANDED_COST
                if cost < best:
                    best, best_start = cost, start
            ways[last] = (count + 1, best, (*ways[best_start][2], best_start))
            yield last, best - scale * total**2 / (count + 1), ways[last][2]

    def lines(self, first: int, last: int, indent: int) -> list[str] | None:
        """These words as one cue, if they fit. The label may have a line to itself."""
        for end, _, starts in self._wraps(first, last, indent):
            if end == last:
                return [
                    "".join(" " * w.spaced + w.text for w in self.words[a:b]).lstrip()
                    for a, b in pairwise((*starts, last))
                ]
        return None

    def breaks(self, end: int, first_indent: int, indent: int) -> list[int]:
        """The index of each cue's first word, and then the number of words.

        Args:
            end: When the last cue must be gone.
            first_indent: The first cue's indent.
            indent: That of the others.

        """
        words, ends_sentence = self.words, self._ends_sentence
        starts = [*(word.start for word in words), end]
        best = [0.0] + [float("inf")] * len(words)
        previous = [0] * len(best)
        for first, word in enumerate(words):
            stop = min(len(words), first + _MAX_CUE_WORDS)
            base, holds_sentence_end = best[first] + _CUE_COST, False
            for last, cost, _ in self._wraps(
                first, stop, indent if first else first_indent
            ):
                if last == first + 1:
                    cost += _LONE_WORD_COST
                else:
                    pause = starts[last - 1] - words[last - 2].end
                    spoken = words[last - 1].end - word.start
                    if pause >= LONG_PAUSE_MS or spoken > MAX_CUE_MS:
                        break
                    base += _CUE_COST * (2 * pause / LONG_PAUSE_MS) ** 2
                    holds_sentence_end |= ends_sentence[last - 1]
                if holds_sentence_end and not ends_sentence[last]:
                    cost += _RUN_ON_COST
                if (shown := starts[last] - word.start) < MIN_CUE_MS:
                    cost += _FLASH_COST * (1.2 - shown / MIN_CUE_MS)
                cost += base + self._break_costs[last]
                if cost < best[last]:
                    best[last], previous[last] = cost, first
        breaks = [len(words)]
        while breaks[-1]:
            breaks.append(previous[breaks[-1]])
        return breaks[::-1]
