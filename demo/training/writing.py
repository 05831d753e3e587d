# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The second stage: the decoder learns to write transcripts of encoded audio."""

import numpy as np
from transformers import TokenizersBackend

from .guiding import GuidedDecoding
from .lessons import Lesson, make_lesson
from .model import Model
from .probes import Fact
from .splicing import Stock
from .text import draw_context
from .timeline import HOP, MAX_FRAMES, SAMPLE_RATE
from .vocabulary import MAX_TURNS, MAX_WORDS, VOICES

# Layers 0 to 2 number the frames, turns, words and speakers, and the last two look
# the answer up by those numbers. Both tables are keyed by layer.
_FACTS_AT_INPUT = {
    2: {"voices": Fact(1 + len(VOICES), 0.3)},
    3: {
        "frame": Fact(MAX_FRAMES + 1, 0.12),
        "second": Fact(MAX_FRAMES * HOP // SAMPLE_RATE + 1, 0.05),
        "turn": Fact(MAX_TURNS + 2, 0.2),
        "count": Fact(MAX_WORDS + 2, 0.25),
        "speaker": Fact(len(VOICES), 0.3),
    },
}
_GUIDED_HEADS = {2: {"debut": 0}, 3: {"word": 0, "turn": 2}, 4: {"word": 0, "turn": 2}}


class Writing(GuidedDecoding):
    batch_size = 16
    facts_at_input = _FACTS_AT_INPUT
    guided_heads = _GUIDED_HEADS

    def __init__(
        self, model: Model, tokenizer: TokenizersBackend, stock: Stock
    ) -> None:
        latents = np.concatenate([piece.latents for piece in stock.inner[:200]])
        super().__init__(model, tokenizer, latents)
        self.stock = stock

    def draw(self, rng: np.random.Generator) -> Lesson:
        context = draw_context(rng) if rng.random() < 0.3 else ""
        gap = int(rng.integers(400)) if context and rng.random() < 0.3 else 0
        return make_lesson(self.stock.draw(rng), self.tokenize, context, gap)
