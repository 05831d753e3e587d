# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The live benchmarks' checkpoint, and a timer for the model inside its worker."""

import time
from pathlib import Path
from typing import Any

import torch

from .harness import checkpoints, streaming

TEXT_TOKENS = 10
"""For each window, which is about what speech takes."""
LAST_CHARACTER = "."
"""Of a window's text, and nowhere else in it."""
TIMER = f"{__name__}.ModelTimer"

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


def _now() -> float:
    if torch.cuda.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


class ModelTimer:
    """A worker extension. Its hooks see every call only under --enforce-eager."""

    model_runner: Any

    def start_model_timer(self) -> None:
        model = self.model_runner.get_model()
        self._model_use = {"seconds": 0.0, "encoder passes": 0, "windows": 0}

        def enter(*_: object) -> None:
            self._model_use["seconds"] -= _now()

        def leave(*_: object) -> None:
            self._model_use["seconds"] += _now()

        def count(_: object, inputs: tuple[Any, ...]) -> None:
            self._model_use["encoder passes"] += 1
            self._model_use["windows"] += len(inputs[0].lengths)

        for part in (model.audio_tower, model, model.language_model.logits_processor):
            part.register_forward_pre_hook(enter)
            part.register_forward_hook(leave)
        model.audio_tower.register_forward_pre_hook(count)

    def take_model_use(self) -> dict[str, float]:
        """What the model has done since the last call."""
        use, self._model_use = self._model_use, dict.fromkeys(self._model_use, 0)
        return use
