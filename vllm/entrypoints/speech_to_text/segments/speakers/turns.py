# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds who says which words, for a model that names no speakers.

The voice model hears overlapping pieces of each segment. Pieces that are alike form a
speaker, and the words take the best path through those speakers.
"""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import regex as re

from ..audio.windows import Window
from ..transcript.segment import Segment, TimedWord
from ..transcript.splitting import split_before
from ..transcript.words import Boundary, boundary_between
from .roster import SAME_PERSON, Roster
from .speech import PIECE_S
from .voice_model import unit
from .voices import Voice, likeness

_HOP_S = 1.0
# What a change of speaker must gain, as cosine times seconds: between two segments,
# at a pause or a comma, and between any two words.
_AT_SEGMENT, _AT_BREAK, _AT_WORD = 0.05, 0.2, 0.4
_PAUSE_S = 0.25
# Such as "[Music]", "(laughs)" or a note.
_SOUND = re.compile(r"(?:[\[(][^\])]*+[\])]|\W)*+")


async def find_turns(
    segments: Sequence[Segment], window: Window, roster: Roster
) -> list[Segment]:
    """The segments, split where the voice changes, with the recording's ids.

    Their words must have times.
    """
    if not (spoken := list(filter(is_spoken, segments))):
        return list(segments)
    pieces = [piece for segment in spoken for piece in _cut(segment, window)]
    vectors = await roster.embed(pieces)
    path, voices = await asyncio.to_thread(_follow, spoken, pieces, vectors)
    ids = await roster.identify(voices, window.channel, are_distinct=False)
    speakers, turns = (ids[own] for own in path), []
    for segment in segments:
        if not is_spoken(segment):
            turns.append(segment)
            continue
        said_by = [next(speakers) for _ in segment.words]
        cuts = [i for i in range(1, len(said_by)) if said_by[i] != said_by[i - 1]]
        parts = split_before(segment, cuts) if cuts else [segment]
        turns += [replace(p, speaker=said_by[i]) for i, p in zip([0, *cuts], parts)]
    return turns


def is_spoken(segment: Segment) -> bool:
    return bool(segment.words) and not _SOUND.fullmatch(segment.text)


def _cut(segment: Segment, window: Window) -> list[Window]:
    """No piece reaches into another segment, which is where most turns begin."""
    count = 1 + max(0, round((segment.end - segment.start - PIECE_S) / _HOP_S))
    if count == 1:
        return [window.between(segment.start, segment.end)]
    starts = np.linspace(segment.start, segment.end - PIECE_S, count)
    return [window.between(start, start + PIECE_S) for start in starts]


def _follow(
    segments: Sequence[Segment], pieces: Sequence[Window], vectors: np.ndarray
) -> tuple[list[str], dict[str, Voice]]:
    """Each word's speaker, and the speakers' voices in the order of their turns."""
    words = [word for segment in segments for word in segment.words]
    shares = _shares(words, pieces)
    speakers = _cluster(
        [Voice(v * s, s) for v, s in zip(vectors, shares.sum(axis=0).tolist())]
    )
    scores = shares @ vectors @ unit(np.array([v.total for v in speakers])).T
    costs = [cost for segment in segments for cost in _costs_of_change(segment)]
    path = _best_path(scores, costs)
    voices = {
        str(own): Voice.pool(vectors, shares[np.equal(path, own)].sum(axis=0).tolist())
        for own in dict.fromkeys(path)
    }
    return list(map(str, path)), voices


def _shares(words: Sequence[TimedWord], pieces: Sequence[Window]) -> np.ndarray:
    """`[words, pieces]`: a word's seconds, divided among the pieces that hold it."""
    starts, ends = np.array([(word.start, word.end) for word in words]).T[..., None]
    firsts, lasts = np.array([(piece.start, piece.end) for piece in pieces]).T
    overlaps = (np.minimum(ends, lasts) - np.maximum(starts, firsts)).clip(0)
    return (ends - starts) * overlaps / (overlaps.sum(axis=1, keepdims=True) + 1e-9)


def _cluster(voices: list[Voice]) -> list[Voice]:
    """Join the two most alike, for as long as they are one person."""
    while len(voices) > 1:
        alike = likeness(voices, voices)
        alike[np.tril_indices(len(voices))] = -math.inf
        first, second = np.unravel_index(alike.argmax(), alike.shape)
        if alike[first, second] < SAME_PERSON:
            break
        voices[first] += voices.pop(second)
    return voices


def _costs_of_change(segment: Segment) -> list[float]:
    """For each word, what it costs to change the speaker before it."""
    return [_AT_SEGMENT] + [
        _AT_BREAK
        if following.start - word.end >= _PAUSE_S
        or boundary_between(word.text, following.text) != Boundary.WORD
        else _AT_WORD
        for word, following in pairwise(segment.words)
    ]


def _best_path(scores: np.ndarray, costs: Sequence[float]) -> list[int]:
    """The speaker of each word, by Viterbi's method. `scores` is [words, speakers]."""
    totals, origins = scores[0], []
    for row, cost in zip(scores[1:], costs[1:]):
        changed = totals.max() - cost
        stays = totals >= changed
        origins.append(np.where(stays, np.arange(len(row)), totals.argmax()))
        totals = np.maximum(totals, changed) + row
    path = [int(totals.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
