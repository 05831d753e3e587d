# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Linear classifiers that steer hidden states in training, and are then dropped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

IGNORE = -100
"""The label of a position that has none."""


class Fact(NamedTuple):
    classes: int
    weight: float


def stack(rows: Sequence[np.ndarray], padding: int = IGNORE) -> torch.Tensor:
    tensors = [torch.from_numpy(row) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=padding)


class Probes(nn.Module):
    def __init__(self, width: int, facts: Mapping[str, Fact]) -> None:
        super().__init__()
        self.facts = facts
        self.heads = nn.ModuleDict(
            {name: nn.Linear(width, fact.classes) for name, fact in facts.items()}
        )

    def forward(
        self, hidden: torch.Tensor, labels: Sequence[Mapping[str, np.ndarray]]
    ) -> dict[str, torch.Tensor]:
        """Each fact's weighted loss on `hidden`, (batch, positions, width)."""
        losses = {}
        for name, fact in self.facts.items():
            truth = stack([example[name] for example in labels]).flatten()
            logits = self.heads[name](hidden).flatten(0, 1)
            total = F.cross_entropy(logits, truth, reduction="sum")
            losses[name] = fact.weight * total / (truth != IGNORE).sum().clamp(min=1)
        return losses
