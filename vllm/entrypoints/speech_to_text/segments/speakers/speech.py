# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Picks the pieces of a speaker's speech from which their voice is learnt."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..audio.windows import Window
from ..transcript.segment import Segment
from ..transcript.word_times import find_sounds

PIECE_S = 2.0
# More pieces of one pass would say little more about a voice.
_MOST_PIECES = 6
_FRAME_S = 0.01


def choose_pieces(
    segments: Sequence[Segment], window: Window, speakers: Collection[str]
) -> dict[str, list[Window]]:
    """Each speaker's speech without its pauses, and without what others talk over.

    The pieces are spread over all that a speaker says, so that a segment with the wrong
    speaker has little weight.
    """
    size = max(1, round(_FRAME_S * window.sample_rate))
    frames = window.audio[: len(window.audio) // size * size].reshape(-1, size)

    def between(start: float, end: float) -> slice:
        times = np.array([start, end]) - window.start
        return slice(*(times * window.sample_rate / size).round().clip(0).astype(int))

    def choose(speaker: str) -> list[Window]:
        is_own, is_shared = np.zeros((2, len(frames)), bool)
        for segment in segments:
            if segment.speaker == speaker:
                part = window.between(segment.start, segment.end)
                for sound in find_sounds(part.audio, part.sample_rate, segment.text):
                    is_own[between(*(part.start + sound))] = True
            elif segment.speaker is not None:
                is_shared[between(segment.start, segment.end)] = True
        # Someone who is always talked over must be told by that speech.
        is_clean = is_own & ~is_shared
        chosen = np.flatnonzero(is_clean if is_clean.any() else is_own)
        count = min(_MOST_PIECES, max(1, round(len(chosen) * _FRAME_S / PIECE_S)))
        most = round(PIECE_S / _FRAME_S) if count == _MOST_PIECES else len(chosen)
        middles = (
            share[max(0, len(share) - most) // 2 :][:most]
            for share in np.array_split(chosen, count)
        )
        # Indexing copies, so a piece does not keep its window in memory.
        return [replace(window, audio=frames[m].ravel()) for m in middles if len(m)]

    return {speaker: choose(speaker) for speaker in speakers}


def pieces_of_one(window: Window) -> list[Window]:
    """The pieces of audio in which only one person speaks."""
    whole = Segment(window.start, window.end, "0", "")
    return choose_pieces([whole], window, ["0"])["0"]
