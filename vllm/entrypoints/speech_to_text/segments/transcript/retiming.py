# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fits stored word times to segments that may have been edited since."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from .even_times import spread_evenly
from .segment import Segment, TimedWord
from .shifts import ROUNDING_S, ShiftFinder
from .word_diff import same_words, word_key
from .words import split_words

# New words get at least this much time each, from their neighbours if need be.
_SHORTEST_WORD_S = 0.05


class StoredWord(NamedTuple):
    word: TimedWord
    speaker: str | None
    channel: int | None


class _Match(NamedTuple):
    candidates: list[int]
    """The stored words in a segment's time."""
    pairs: list[tuple[int, int]]
    """For each unchanged word, its index among those and its index in the segment."""


class _Store:
    """Finds stored words by their text, or by their time."""

    def __init__(self, stored: Sequence[StoredWord]) -> None:
        self._stored = stored
        self.words = [entry.word for entry in stored]
        self._keys = [word_key(word.text) for word in self.words]
        self._by_time = sorted(range(len(stored)), key=lambda i: self.words[i].middle)
        self._middles = [self.words[i].middle for i in self._by_time]

    def find_texts(self, keys: Sequence[Sequence[str]]) -> list[list[int]]:
        """Each segment's stored words, unless most of its text is new."""
        owners = [index for index, own in enumerate(keys) for _ in own]
        found: list[list[int]] = [[] for _ in keys]
        for i, j in same_words(self._keys, [key for own in keys for key in own]):
            found[owners[j]].append(i)
        return [f if 2 * len(f) >= len(own) else [] for f, own in zip(found, keys)]

    def match(
        self,
        segment: Segment,
        keys: Sequence[str],
        found: list[int],
        start: float,
        end: float,
    ) -> _Match:
        """`found` is where `find_texts` has the segment's words."""
        first = bisect_left(self._middles, start - ROUNDING_S)
        stop = bisect_right(self._middles, end + ROUNDING_S)
        by_time = self._by_time[first:stop]
        near = sorted(by_time)
        # Where people talk at once, the speaker and the channel tell their words apart.
        own = [
            i for i in near if self._stored[i][1:] == (segment.speaker, segment.channel)
        ]
        # If that was changed, the order of the words does.
        is_whole = len(found) == len(keys) and set(found) <= set(near)
        in_order = found if is_whole else near
        best = None
        for candidates in (own or in_order, in_order, by_time):
            pairs = same_words([self._keys[i] for i in candidates], keys)
            if best is None or len(pairs) > len(best.pairs):
                best = _Match(candidates, pairs)
            if len(pairs) == len(keys):
                break
        assert best is not None
        return best


def _moved(word: TimedWord, former: tuple[float, float], to: Segment) -> TimedWord:
    start, end = former
    times = [word.start, word.end]
    if former != (to.start, to.end):
        scale = (to.end - to.start) / (end - start) if end > start else 0
        times = [round(to.start + (time - start) * scale, 3) for time in times]
    start, end = (min(max(time, to.start), to.end) for time in times)
    return replace(word, start=start, end=max(start, end))


def _divided_anew(old: Sequence[TimedWord], texts: list[str]) -> Iterator[TimedWord]:
    """The same letters in other words, as when a hyphen joins two of them."""
    edges = list(accumulate((len(word_key(word.text)) for word in old), initial=0))

    def time_at(letter: int, index: int) -> float:
        word, (first, stop) = old[index], edges[index : index + 2]
        share = (letter - first) / (stop - first)
        return round(word.start + share * (word.end - word.start), 3)

    new_edges = accumulate((len(word_key(text)) for text in texts), initial=0)
    for text, (first, stop) in zip(texts, pairwise(new_edges)):
        i, j = bisect_right(edges, first) - 1, bisect_left(edges, stop) - 1
        start = time_at(first, i)
        yield replace(old[i], text=text, start=start, end=max(start, time_at(stop, j)))


def _spread(words: Sequence[TimedWord], start: float, end: float) -> list[TimedWord]:
    times = spread_evenly([word.text for word in words], start, end)
    return [
        replace(word, start=first, end=last, estimated=True)
        for word, (first, last) in zip(words, times.round(3).clip(start, end).tolist())
    ]


def _make_room(words: list[TimedWord], new: range, segment: Segment) -> int:
    """Share the time of as few neighbours as it takes, and say where those stop."""
    first, stop = new.start, new.stop
    start, end = words[first].start, words[stop - 1].end
    while end - start < _SHORTEST_WORD_S * (stop - first) - ROUNDING_S:
        # The word before gives way first, since that leaves its start where it is.
        if first and (new.start - first <= stop - new.stop or stop == len(words)):
            first -= 1
            start = min(start, words[first].start)
        elif stop < len(words):
            end = max(end, words[stop].end)
            stop += 1
        else:
            start, end = segment.start, segment.end
            break
    words[first:stop] = _spread(words[first:stop], start, end)
    return stop


def retime(
    segment: Segment,
    texts: list[str],
    stored: Sequence[TimedWord | None],
    pairs: Sequence[tuple[int, int]],
) -> tuple[TimedWord, ...]:
    """Unchanged words keep their times. New ones take those of what they replace.

    `stored` has `None` for a word that another segment has kept.
    """
    words: list[TimedWord] = []
    spread: list[range] = []
    for (i, j), (next_i, next_j) in pairwise(
        [(-1, -1), *pairs, (len(stored), len(texts))]
    ):
        kept = stored[next_i] if next_i < len(stored) else None
        old, new = list(filter(None, stored[i + 1 : next_i])), texts[j + 1 : next_j]
        if new and "".join(word_key(w.text) for w in old) == "".join(
            map(word_key, new)
        ):
            words += _divided_anew(old, new)
        elif len(old) == len(new):
            words += [
                replace(word, text=text, estimated=True, probability=None)
                for word, text in zip(old, new)
            ]
        elif new:
            if old:
                start, end = old[0].start, old[-1].end
            else:
                start = words[-1].end if words else segment.start
                end = kept.start if kept else segment.end
            words += [TimedWord(text, start, max(start, end)) for text in new]
            spread.append(range(j + 1, next_j))
        if kept:
            words.append(replace(kept, text=texts[next_j]))
    done = 0
    for indices in spread:
        if indices.stop > done:
            done = _make_room(
                words, range(max(done, indices.start), indices.stop), segment
            )
    return tuple(words)


def attach_words(
    segments: Sequence[Segment], stored: Sequence[StoredWord]
) -> list[Segment]:
    """Give each segment its words, though segments may have been reworded, split,
    joined, moved or deleted."""
    store = _Store([entry for entry in stored if entry.word.text.strip()])
    texts = [split_words(segment.text) for segment in segments]
    keys = [list(map(word_key, own)) for own in texts]

    found = store.find_texts(keys)

    def count_within(index: int, shift: float) -> int:
        segment = segments[index]
        start, end = segment.start - shift, segment.end - shift
        candidates, pairs = store.match(segment, keys[index], found[index], start, end)
        words = (store.words[candidates[i]] for i, _ in pairs)
        return sum(
            start - ROUNDING_S <= w.start <= w.end <= end + ROUNDING_S for w in words
        )

    found_words = [[store.words[i] for i in own] for own in found]
    former = list(ShiftFinder(segments, found_words, count_within).former_times())
    matches = [
        store.match(s, k, f, *times)
        for s, k, f, times in zip(segments, keys, found, former)
    ]
    taken = {candidates[i] for candidates, pairs in matches for i, _ in pairs}
    timed = []
    for segment, own, times, (candidates, pairs) in zip(
        segments, texts, former, matches
    ):
        kept = {candidates[i] for i, _ in pairs}
        words = [
            _moved(store.words[i], times, segment)
            if i in kept or i not in taken
            else None
            for i in candidates
        ]
        timed.append(replace(segment, words=retime(segment, own, words, pairs)))
    return timed
