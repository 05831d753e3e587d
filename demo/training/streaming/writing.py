# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The decoder learns to write after each window: in short sessions, then long ones."""

import numpy as np
from transformers import TokenizersBackend

from ..guiding import GuidedDecoding
from ..lessons import Lesson
from ..model import Model
from ..probes import Fact
from ..text import draw_context
from ..vocabulary import VOICES
from .lessons import make_lesson
from .sessions import Run, Sessions
from .windows import MAX_WINDOW_WORDS

MAX_WINDOWS = 18


class WindowWriting(GuidedDecoding):
    facts_at_input = {
        2: {"fresh": Fact(2, 0.1), "count": Fact(MAX_WINDOW_WORDS + 2, 0.3)},
        3: {"voice": Fact(1 + len(VOICES), 0.2), "known": Fact(1 + len(VOICES), 0.1)},
        4: {"last": Fact(1 + len(VOICES), 0.2), "number": Fact(len(VOICES), 0.3)},
    }
    guided_heads = {
        0: {"tail": 0},
        1: {"before": 0},
        2: {"word": 0},
        3: {"word": 0, "last": 2, "same": 3},
    }

    def __init__(
        self, model: Model, tokenizer: TokenizersBackend, runs: list[Run]
    ) -> None:
        latents = np.concatenate([run[0].latents for run in runs[:200]])
        super().__init__(model, tokenizer, latents)
        self.sessions = Sessions(runs)
        self.batch_size, self.lengths = 8, range(2, 6)

    def lengthen(self) -> None:
        """Goes on to sessions of any length that the checkpoint is served with."""
        self.batch_size, self.lengths, self.pace = 3, range(5, MAX_WINDOWS + 1), 0.5

    def draw(self, rng: np.random.Generator) -> Lesson:
        context = draw_context(rng) if rng.random() < 0.3 else ""
        gap = int(rng.integers(400)) if context and rng.random() < 0.3 else 0
        windows = self.sessions.draw(rng, int(rng.choice(self.lengths)))
        return make_lesson(windows, self.tokenize, context, gap, rng)
