# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Places the pieces of a track on a player's clock."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import av

# Timestamps are rounded and jitter, so a smaller lead is no hole yet.
_MIN_HOLE_S = 0.1
_MIN_DAMAGED_HOLE_S = 0.015
_MIN_RESTART_S = 0.5
# Enough to see past a Matroska cluster whose timestamp is wrong.
_LOOK_AHEAD_S = 6.0
_LOOK_AHEAD_PIECES = 400


@dataclass(slots=True)
class Piece:
    """Packets or frames that follow each other without a break."""

    timestamp: float
    seconds: float
    frame: "av.AudioFrame | None" = None
    """Its samples. A piece of packets may have those of its first."""
    after_damage: bool = False
    """What came before it could not be read."""
    after_skip: bool = False
    """Bytes were skipped shortly before it, so a hole here is damage."""
    start: float = 0.0
    """Its place on the player's clock."""
    hole: float = 0.0
    """The seconds of silence before it."""

    @property
    def end(self) -> float:
        return self.start + self.seconds


def _is_on_time(lead: float) -> bool:
    return -_MIN_RESTART_S <= lead <= _MIN_HOLE_S


def place(
    pieces: Iterator[Piece], clock: float, origin: float | None
) -> Iterator[Piece]:
    """Sets `start` and `hole`. Pieces never overlap, and none is dropped.

    Timestamps that jump ahead leave a hole. Those that jump back belong to a
    joined recording, which plays on. A jump that is soon undone is ignored.

    Args:
        pieces: In the order of the file.
        clock: Where the track begins on the player's clock.
        origin: The timestamp of that moment, or None for the first piece's.

    """
    ahead: deque[Piece] = deque()

    def pieces_until_undone(expected: float, seconds: float) -> int:
        for index in range(_LOOK_AHEAD_PIECES):
            if index == len(ahead):
                is_far = index and seconds > _LOOK_AHEAD_S
                if is_far or not (piece := next(pieces, None)):
                    break
                ahead.append(piece)
            if _is_on_time(ahead[index].timestamp - expected - seconds):
                return index + 1
            seconds += ahead[index].seconds
        return 0

    expected, ignored = origin, 0
    while piece := (ahead.popleft() if ahead else next(pieces, None)):
        if expected is None:
            expected = piece.timestamp
        lead = piece.timestamp - expected
        ignored = max(0, ignored - 1)
        if not ignored and not _is_on_time(lead):
            ignored = pieces_until_undone(expected, piece.seconds)
            is_jump = not ignored
        else:
            is_jump = not ignored and piece.after_damage and lead > _MIN_DAMAGED_HOLE_S
        if is_jump:
            piece.hole = max(0.0, lead)
            expected = piece.timestamp
        piece.start = clock + piece.hole
        clock = piece.end
        expected += piece.seconds
        yield piece
