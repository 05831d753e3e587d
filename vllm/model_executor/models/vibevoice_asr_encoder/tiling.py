# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How large a tile is, and what its convolutions need from the tile before."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

# A CPU encodes at most a minute of frames at once, which bounds its memory.
MAX_CPU_FRAMES = 450


class Tiling(NamedTuple):
    """A tile holds about `elements` activations, or `rows` rows if that is more."""

    elements: int
    rows: int

    @classmethod
    def for_device(cls, device: torch.device) -> "Tiling":
        if device.type == "cpu":
            # A megabyte a core is about its L2 cache. Under 4 MB in all, the time
            # between calls outweighs what the cache saves.
            return cls(elements=2**18 * max(4, torch.get_num_threads()), rows=450)
        # A kernel must run for longer than it takes to launch.
        return cls(elements=2**24, rows=2048)


def split_evenly(frames: range, most: int) -> Iterator[range]:
    """Equal parts of at most `most` frames, so that no tile is a small remainder."""
    count = -(-len(frames) // most)
    for i in range(count):
        yield frames[len(frames) * i // count : len(frames) * (i + 1) // count]


class Tile:
    """Gives one stage's convolutions the rows that come before a tile's own."""

    def __init__(
        self,
        tails: dict[nn.Module, torch.Tensor],
        starts: list[int],
        device: torch.device,
    ) -> None:
        self.starts = starts
        self._tails = tails
        self._continues = 0 not in starts
        inner = [start for start in starts if start]
        self._inner_starts = torch.tensor(inner, device=device) if inner else None
        self._rows: dict[int, torch.Tensor] = {}

    def extend(
        self, owner: nn.Module, x: torch.Tensor, context: int
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Put `context` rows before `x`, and zeros before each recording in it.

        Also returns the outputs of a convolution over that which stand for rows
        of `x`, or `None` if all of them do.
        """
        rows = None
        if self._inner_starts is None:
            extended = x.new_empty(context + len(x), x.shape[1])
            extended[context:] = x
        else:
            if context not in self._rows:
                rows = torch.arange(len(x), device=x.device)
                gaps = torch.bucketize(rows, self._inner_starts, right=True)
                self._rows[context] = rows + context * gaps
            rows = self._rows[context]
            added = context * (1 + len(self._inner_starts))
            extended = x.new_zeros(added + len(x), x.shape[1])
            extended[context:].index_copy_(0, rows, x)
        extended[:context] = self._tails.get(owner, 0) if self._continues else 0
        tail = extended[len(extended) - context :]
        if owner in self._tails:
            # Small blocks that are allocated anew would fragment the heap.
            self._tails[owner].copy_(tail)
        else:
            self._tails[owner] = tail.clone()
        return extended, rows
