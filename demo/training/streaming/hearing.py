# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The miniature's encoders get used to windows that cut words, at any loudness."""

from collections.abc import Sequence

import numpy as np
import torch

from ..clips import Clip
from ..hearing import Hearing, frame_labels
from ..latents import encode
from ..model import connect
from ..probes import Fact
from .windows import (
    FRAMES,
    MAX_WINDOW_WORDS,
    OVERLAP,
    count_ended,
    draw_live_clip,
    tails,
    window_audio,
    window_words,
)


def window_labels(clip: Clip) -> dict[str, np.ndarray]:
    """The labels of the clip's first window. Words are counted across turns."""
    labels = {
        name: np.pad(row, (0, FRAMES))[:FRAMES]
        for name, row in frame_labels(clip).items()
    }
    ended = count_ended(window_words(clip))
    labels["early"] = np.minimum(ended, ended[OVERLAP - 1])
    labels["count"] = ended - labels["early"]
    return labels


class WindowHearing(Hearing):
    batch_size = 6
    pace = 0.5
    facts = Hearing.facts | {
        "early": Fact(1 + OVERLAP, 0.2),  # words that have ended in the overlap
        "count": Fact(1 + MAX_WINDOW_WORDS, 0.5),  # and after it
    }

    def draw(self, rng: np.random.Generator) -> Clip:
        return draw_live_clip(rng, self.phrases())

    def length(self, example: Clip) -> int:
        return FRAMES

    def forward(self, batch: Sequence[Clip]) -> dict[str, torch.Tensor]:
        clips = [tail for clip in batch for tail in tails(clip)]
        frames = connect(self.model, encode(self.model, window_audio(clips)))
        return self.probes(frames, list(map(window_labels, clips)))
