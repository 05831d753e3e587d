# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How large a tile is, and what its convolutions need from the tile before."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from .batch import AudioBatch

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
    """Consecutive frames of a batch, as the rows that one stage computes at once.

    Args:
        batch: The recordings.
        frames: The frames of the batch that the tile covers.
        rows_per_frame: The stage's resolution.
        tails: Each convolution's last input rows. The tile takes those of the tile
            before, and leaves its own for the next.

    """

    def __init__(
        self,
        batch: AudioBatch,
        frames: range,
        rows_per_frame: int,
        tails: dict[nn.Module, torch.Tensor],
    ) -> None:
        # The rows at which a recording begins.
        self.starts = [frame * rows_per_frame for frame in batch.starts_in(frames)]
        self._batch = batch
        self._frames = frames
        self._rows_per_frame = rows_per_frame
        self._tails = tails
        self._num_gaps = sum(start > 0 for start in self.starts)
        self._rows_by_context: dict[int, torch.Tensor] = {}

    def _spaced_rows(self, context: int, device: torch.device) -> torch.Tensor:
        """Where each row goes when recordings are `context` rows apart."""
        if context not in self._rows_by_context:
            ids = self._batch.recording_ids[self._frames.start : self._frames.stop]
            shifts = context * (ids - ids[:1]).to(device)
            rows = torch.arange(len(ids) * self._rows_per_frame, device=device)
            rows = rows.view(len(ids), -1) + shifts[:, None]
            self._rows_by_context[context] = rows.flatten()
        return self._rows_by_context[context]

    def tail(self, layer: nn.Module, x: torch.Tensor, context: int) -> torch.Tensor:
        """The `context` rows of `layer`'s input before `x`, to update in place."""
        if layer not in self._tails:
            self._tails[layer] = x.new_zeros(context, x.shape[1])
        return self._tails[layer]

    def add_context(
        self, layer: nn.Module, x: torch.Tensor, context: int
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Put the `context` rows that `layer` looks back on before each recording.

        They are zeros, or the layer's tail where the tile starts inside a recording.

        Returns:
            The longer input, and the indices of the layer's output rows that belong
            to rows of `x`, or `None` if all of them do.

        """
        if self._num_gaps:
            rows = self._spaced_rows(context, x.device)
            padded = x.new_zeros(context * (1 + self._num_gaps) + len(x), x.shape[1])
            padded[context:].index_copy_(0, rows, x)
        else:
            rows = None
            padded = x.new_empty(context + len(x), x.shape[1])
            padded[context:] = x

        tail = self.tail(layer, x, context)
        if 0 in self.starts:
            padded[:context].zero_()
        else:
            padded[:context] = tail
        # Small blocks that are allocated anew would fragment the heap.
        tail.copy_(padded[len(padded) - context :])
        return padded, rows
