# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The optimizers, and the seeded, resumable loop that every stage runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

Example = TypeVar("Example")

_MUON_RATE, _ADAM_RATE = 0.015, 0.003
_WARM_UP_STEPS = 30
_POOL_STEPS = 10
"""This many batches are drawn at once and sorted by length, to save padding."""
_SAVE_STEPS = 10 * _POOL_STEPS


class Objective(nn.Module, ABC, Generic[Example]):
    """What one stage learns. Its parameters that need a gradient are trained."""

    batch_size: int
    pace = 1.0
    """Scales the learning rates, for a stage that starts from trained weights."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Example: ...

    @abstractmethod
    def length(self, example: Example) -> int: ...

    @abstractmethod
    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains. AdamW trains the others."""

    @abstractmethod
    def forward(self, batch: Sequence[Example]) -> dict[str, torch.Tensor]:
        """The weighted terms of the loss."""


class _Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update has all its singular values raised to one.

    `torch.optim.Muon` refuses convolutions, and works in BF16, which most CPUs
    emulate.
    """

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__(weights, {"lr": _MUON_RATE, "momentum": 0.9, "decay": 0.03})

    @staticmethod
    def _whiten(matrix: torch.Tensor) -> torch.Tensor:
        rows, columns = matrix.shape
        if rows > columns:
            return _Muon._whiten(matrix.T).T * (rows / columns) ** 0.5
        matrix = matrix / (matrix.norm() + 1e-12)
        power, axes = torch.linalg.eigh(matrix @ matrix.T)
        return (axes * (power.clamp(min=0) + 4e-6).rsqrt()) @ axes.T @ matrix

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            velocity = self.state[weight].setdefault("v", torch.zeros_like(weight))
            velocity.mul_(group["momentum"]).add_(weight.grad)
            ahead = weight.grad + group["momentum"] * velocity
            update = self._whiten(ahead.flatten(1)).reshape(weight.shape)
            weight -= group["lr"] * (update + group["decay"] * weight)


def save_whole(content: object, path: Path) -> None:
    """`torch.save`, but an interruption leaves no half-written file at `path`."""
    partial = path.with_suffix(".partial")
    torch.save(content, partial)
    partial.replace(path)


def _draw_pool(
    objective: Objective[Example], rng: np.random.Generator
) -> list[list[Example]]:
    size = objective.batch_size
    examples = [objective.draw(rng) for _ in range(size * _POOL_STEPS)]
    examples.sort(key=objective.length)
    return [examples[i * size : (i + 1) * size] for i in rng.permutation(_POOL_STEPS)]


def fit(objective: Objective[Any], steps: int, seed: int, state: Path) -> list[float]:
    """Trains for `steps` steps in all, and returns the loss of each.

    Progress is kept in the file `state`. A run that resumes from it ends with the
    same weights as one that was never stopped.
    """
    weights = [weight for weight in objective.parameters() if weight.requires_grad]
    matrices = objective.hidden_matrices()
    others = [weight for weight in weights if id(weight) not in map(id, matrices)]
    muon = _Muon(matrices)
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)
    parts: dict[str, Any] = {"objective": objective, "muon": muon, "adam": adam}

    losses: list[float] = []
    if state.exists():
        saved = torch.load(state, weights_only=True)
        losses = saved["losses"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    name = type(objective).__name__
    progress = tqdm(range(len(losses), steps), name, steps, initial=len(losses))
    recent: dict[str, float] = {}
    for step in progress:
        if step % _POOL_STEPS == 0:
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(rng.integers(2**32))
            pool = _draw_pool(objective, rng)
        terms = objective(pool.pop())
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)

        # Warm up, hold, then fall to zero over the last 60% of the steps.
        share = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / 0.6)
        for optimizer, rate in ((muon, _MUON_RATE), (adam, _ADAM_RATE)):
            optimizer.param_groups[0]["lr"] = objective.pace * rate * share
            optimizer.step()
            optimizer.zero_grad()

        losses.append(loss.item())
        for term, value in terms.items():
            recent[term] = 0.95 * recent.get(term, value.item()) + 0.05 * value.item()
        progress.set_postfix(recent, refresh=False)
        if len(losses) % _SAVE_STEPS == 0 or len(losses) == steps:
            saved = {name: part.state_dict() for name, part in parts.items()}
            save_whole(saved | {"losses": losses}, state)
    return losses
