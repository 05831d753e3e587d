# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Trains a decoder on lessons: the next token, probes, and guided attention."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from transformers import TokenizersBackend
from transformers.models.qwen2.modeling_qwen2 import apply_rotary_pos_emb

from .lessons import Lesson
from .model import AUDIO_TOKEN_ID, WIDTH, Model, Part, connect, encoders
from .optimize import Objective
from .probes import IGNORE, Fact, Probes, stack

_GUIDE_WEIGHT = 0.05
_SPEAKER_WEIGHT = 0.15


def _straying(
    attention: Part,
    hidden: torch.Tensor,
    rotation: tuple[torch.Tensor, torch.Tensor],
    head: int,
    looks: torch.Tensor,
) -> torch.Tensor:
    """Minus the log of the attention that `head` pays to where it should look.

    Each row of `looks` is an index into the batch, a position, and a range.
    """

    def project(linear: nn.Linear, index: int) -> torch.Tensor:
        rows = slice(index * attention.head_dim, (index + 1) * attention.head_dim)
        return F.linear(hidden, linear.weight[rows], linear.bias[rows]).unsqueeze(1)

    query, key = apply_rotary_pos_emb(
        project(attention.q_proj, head),
        project(attention.k_proj, head // attention.num_key_value_groups),
        *rotation,
    )
    scores = (query @ key.mT)[looks[:, 0], 0, looks[:, 1]] * attention.scaling
    position, start, stop = looks[:, 1:].T.unsqueeze(-1)
    keys = torch.arange(hidden.shape[1])
    shares = scores.masked_fill(keys > position, -1e4).softmax(-1)
    wanted = (shares * ((start <= keys) & (keys < stop))).sum(-1)
    return -(wanted + 1e-12).log().mean()


class GuidedDecoding(Objective[Lesson]):
    facts_at_input: Mapping[int, Mapping[str, Fact]]
    """By layer: what its input must tell."""
    guided_heads: Mapping[int, Mapping[str, int]]
    """By layer: the head that follows each kind of look."""

    def __init__(
        self, model: Model, tokenizer: TokenizersBackend, typical_latents: np.ndarray
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenize = lru_cache(1024)(tokenizer.encode)
        self.probes = nn.ModuleDict(
            {str(at): Probes(WIDTH, facts) for at, facts in self.facts_at_input.items()}
        )
        for encoder in encoders(model):
            encoder.requires_grad_(False)
        self._match_token_scale(typical_latents)

    @torch.no_grad()
    def _match_token_scale(self, latents: np.ndarray) -> None:
        """Scales the connectors' output to the token embeddings' unit variance."""
        scale = connect(self.model, torch.from_numpy(latents)[:, None]).std()
        for name, weight in self.model.model.multi_modal_projector.named_parameters():
            if "linear_2" in name:
                weight /= scale

    def length(self, example: Lesson) -> int:
        return len(example.ids)

    def hidden_matrices(self) -> list[nn.Parameter]:
        layers = self.model.model.language_model.layers
        return [weight for weight in layers.parameters() if weight.ndim == 2]

    def _embed(self, batch: Sequence[Lesson]) -> torch.Tensor:
        ids = stack([lesson.ids for lesson in batch], padding=0)
        frames = connect(self.model, stack([x.latents for x in batch], padding=0))
        audio = torch.cat([f[: len(x.latents)] for f, x in zip(frames, batch)])
        tokens = self.model.get_input_embeddings()(ids)
        return tokens.index_put((ids == AUDIO_TOKEN_ID,), audio)

    def forward(self, batch: Sequence[Lesson]) -> dict[str, torch.Tensor]:
        decoder = self.model.model.language_model
        labels = [lesson.labels for lesson in batch]
        hidden = self._embed(batch)
        positions = stack([lesson.positions for lesson in batch], padding=0)
        rotation = decoder.rotary_emb(hidden, positions)

        losses = {"guides": torch.zeros(())}
        for index, layer in enumerate(decoder.layers):
            if index in self.facts_at_input:
                losses |= self.probes[str(index)](F.rms_norm(hidden, [WIDTH]), labels)
            if index in self.guided_heads:
                guides = self._guide(layer, hidden, rotation, index, batch)
                losses["guides"] = losses["guides"] + _GUIDE_WEIGHT * guides
            hidden = layer(hidden, position_embeddings=rotation)

        targets = stack([example["next"] for example in labels])
        answer = targets != IGNORE
        logits = self.model.lm_head(decoder.norm(hidden[answer]))
        errors = F.cross_entropy(logits, targets[answer], reduction="none")
        # Few tokens name a speaker, and they are the hardest to learn.
        who = stack([example["speaker"] for example in labels])[answer] != IGNORE
        losses["who"] = _SPEAKER_WEIGHT * errors[who].sum() / who.sum().clamp(min=1)
        return {"text": errors.mean()} | losses

    def _guide(
        self,
        layer: Part,
        hidden: torch.Tensor,
        rotation: tuple[torch.Tensor, torch.Tensor],
        index: int,
        batch: Sequence[Lesson],
    ) -> torch.Tensor:
        normed = layer.input_layernorm(hidden)
        total = torch.zeros(())
        for kind, head in self.guided_heads[index].items():
            looks = [
                (row, *look)
                for row, lesson in enumerate(batch)
                for look in lesson.looks.get(kind, [])
            ]
            if looks:
                table = torch.tensor(looks)
                total = total + _straying(
                    layer.self_attn, normed, rotation, head, table
                )
        return total
