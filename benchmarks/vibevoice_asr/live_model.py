# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The live benchmark's checkpoint, and a counter for the encoders in its worker."""

from pathlib import Path
from typing import Any

import torch

from .harness import checkpoints, streaming

TEXT_TOKENS = 10
"""For each window, which is about what speech takes."""
LAST_CHARACTER = "."
"""Of a window's text, and nowhere else in it."""
COUNTER = f"{__name__}.BatchCounter"

_CHOICES = 64


@torch.no_grad()
def save(folder: Path, small_encoders: bool = False) -> Path:
    """Random weights that write `TEXT_TOKENS` words after every window.

    The first dimensions of the decoder count the words, and the others pick each
    one from the context. A fixed text would be taken for a loop.
    """
    tokenizer = streaming.small_tokenizer()
    words = [[f" w{i}x{j}" for j in range(_CHOICES)] for i in range(TEXT_TOKENS)]
    words[-1] = [word + LAST_CHARACTER for word in words[-1]]
    tokenizer.add_tokens([word for choices in words for word in choices])
    encoder = checkpoints.SMALL_ENCODER if small_encoders else {}
    model = checkpoints.random_model(tokenizer, encoder)

    path = [["<|object_ref_end|>"], *words, [streaming.CHUNK_END]]
    ids = [tokenizer.convert_tokens_to_ids(choices) for choices in path]
    decoder, counter = model.model.language_model, slice(len(path))
    decoder.embed_tokens.weight[:, counter] = model.lm_head.weight[:, counter] = 0
    for layer in decoder.layers:
        layer.self_attn.o_proj.weight[counter] = layer.mlp.down_proj.weight[counter] = 0
        # Even attention would give the same average in any long context.
        layer.self_attn.q_proj.weight *= 8
    for place in range(len(path) - 1):
        decoder.embed_tokens.weight[ids[place], place] = 8
        model.lm_head.weight[ids[place + 1], place] = 8
    return streaming.save(model.bfloat16(), tokenizer, folder)


class BatchCounter:
    """A worker extension, which counts the windows that are encoded together."""

    model_runner: Any

    def start_counting(self) -> None:
        self._batches: list[int] = []
        self.model_runner.get_model().audio_tower.register_forward_pre_hook(
            lambda _, inputs: self._batches.append(len(inputs[0].lengths))
        )

    def take_batches(self) -> dict[str, list[int]]:
        """The windows in each of the encoders' passes since the last call."""
        batches, self._batches = self._batches, []
        return {"windows": batches}
