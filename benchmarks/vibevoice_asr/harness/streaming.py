# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Makes Streaming checkpoints, and runs one by a plain loop over Transformers' modules.

It needs no vLLM, and shares nothing with the served model.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from . import checkpoints
from .audio import HOP

CHUNK_END, END_OF_TEXT = "<|text_chunk_end|>", "<|endoftext|>"
WINDOW, STRIDE, MAX_TOKENS = 26 * HOP, 22 * HOP, 256
INSTRUCTION = (
    "You are a helpful assistant that transcribes audio input into text output. Please "
    "transcribe the following audios streamingly with these keys: speaker, content"
)


def small_tokenizer() -> PreTrainedTokenizerBase:
    tokenizer = checkpoints.small_tokenizer()
    tokenizer.add_tokens([CHUNK_END], special_tokens=True)
    return tokenizer


def save(
    model: Any, tokenizer: PreTrainedTokenizerBase, folder: Path, **settings: Any
) -> Path:
    """Write the published layout. `settings` go to preprocessor_config.json."""
    checkpoints.save_original(model, folder)
    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = ["VibeVoiceForASRStreamingTraining"]
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    processor = {"normalize_audio": False, "chunk_frames": 22, "lookahead_frames": 4}
    text = json.dumps(processor | settings, indent=2)
    (folder / "preprocessor_config.json").write_text(text + "\n")
    return folder


@torch.no_grad()
def save_scripted(
    folder: Path, pieces: Sequence[str], encoder: dict[str, Any] | None = None
) -> Path:
    """A checkpoint that writes `pieces`, a token each, after every window.

    If the last piece is also an earlier one, it loops until the cap.
    """
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(list(pieces))
    sizes = checkpoints.SMALL_ENCODER if encoder is None else encoder
    model = checkpoints.random_model(tokenizer, sizes)
    decoder = model.model.language_model
    for name, parameter in (*decoder.named_parameters(), ("", model.lm_head.weight)):
        parameter.fill_(name.endswith("norm.weight"))
    vocabulary = tokenizer.get_vocab()
    path = [vocabulary[token] for token in ("<|object_ref_end|>", *pieces, CHUNK_END)]
    following = dict(reversed(list(pairwise(path))))
    for slot, (token, next_token) in enumerate(following.items()):
        decoder.embed_tokens.weight[token, slot] = 1
        model.lm_head.weight[next_token, slot] = 4
    return save(model, tokenizer, folder)


def cut_windows(audio: np.ndarray) -> list[np.ndarray]:
    parts = (audio[first : first + WINDOW] for first in range(0, len(audio), STRIDE))
    return [np.pad(part, (0, WINDOW - len(part))) for part in parts]


@torch.no_grad()
def decode_windows(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    audio: np.ndarray,
    context: str = "",
    choose: Callable[[int, int, torch.Tensor], int] = lambda *a: int(a[2].argmax()),
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Each window's text tokens, and the log-probabilities of each of its steps.

    `choose` picks a token, given the window's number, the step's and its row.
    """
    inner, cache = model.model, None

    def embed(*tokens: int) -> torch.Tensor:
        return inner.language_model.embed_tokens(torch.tensor([tokens]))

    def step(embeddings: torch.Tensor) -> torch.Tensor:
        nonlocal cache
        output = inner.language_model(
            inputs_embeds=embeddings, past_key_values=cache, use_cache=True
        )
        cache = output.past_key_values
        return model.lm_head(output.last_hidden_state[0, -1]).log_softmax(-1)

    markers = "<|object_ref_start|>", "<|object_ref_end|>", CHUNK_END, END_OF_TEXT
    vocabulary = tokenizer.get_vocab()
    start, end, chunk_end, end_of_text = (vocabulary[token] for token in markers)
    extra = f" and extra info: {context}" if context else ""
    step(embed(*tokenizer.encode(f"{INSTRUCTION}{extra}\n")))
    for number, window in enumerate(cut_windows(audio)):
        samples = torch.from_numpy(window)[None, None]
        features = inner.multi_modal_projector(
            inner.acoustic_tokenizer_encoder(samples).latents,
            inner.semantic_tokenizer_encoder(samples).latents,
        )
        rows = [step(torch.cat([embed(start), features, embed(end)], dim=1))]
        tokens: list[int] = []
        while len(tokens) < MAX_TOKENS:
            token = choose(number, len(tokens), rows[-1])
            if token in (chunk_end, end_of_text):
                break
            tokens.append(token)
            rows.append(step(embed(token)))
        step(embed(chunk_end))
        yield tokens, torch.stack(rows)
