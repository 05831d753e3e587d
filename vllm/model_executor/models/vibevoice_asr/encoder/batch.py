# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The recordings of a batch, as one run of frames."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F


class AudioBatch:
    """Recordings laid end to end, each rounded up to whole frames."""

    def __init__(self, waveforms: Sequence[torch.Tensor], hop_length: int) -> None:
        self.waveforms = waveforms
        self.hop_length = hop_length
        self.lengths = [-(-len(waveform) // hop_length) for waveform in waveforms]
        self.offsets = [0, *accumulate(self.lengths)]
        self.frames = range(self.offsets[-1])

    @cached_property
    def recording_ids(self) -> torch.Tensor:
        """The index of each frame's recording, on the waveforms' device."""
        # Filled there, as copying a list from the host would wait for the device.
        ids = [
            waveform.new_full((length,), index, dtype=torch.long)
            for index, (waveform, length) in enumerate(
                zip(self.waveforms, self.lengths)
            )
        ]
        return torch.cat(ids)

    def starts_in(self, frames: range) -> list[int]:
        """The frames of `frames`, counted from its start, that begin a recording."""
        first = bisect_left(self.offsets, frames.start)
        last = bisect_left(self.offsets, frames.stop)
        return [offset - frames.start for offset in self.offsets[first:last]]

    def start_of(self, frame: int) -> int:
        """The first frame of the recording that `frame` is in."""
        return self.offsets[bisect_right(self.offsets, frame) - 1]

    def samples(self, frames: range) -> torch.Tensor:
        """The samples of `frames`, with zeros to fill a recording's last frame."""
        cuts = sorted({0, *self.starts_in(frames), len(frames)})
        pieces = []
        for start, stop in pairwise(frames.start + cut for cut in cuts):
            index = bisect_right(self.offsets, start) - 1
            first = (start - self.offsets[index]) * self.hop_length
            length = (stop - start) * self.hop_length
            piece = self.waveforms[index][first : first + length]
            pieces.append(F.pad(piece, (0, length - len(piece))))
        return torch.cat(pieces)
