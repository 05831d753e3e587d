# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decides in the scheduler whether a GPU's next step verifies drafts at all.

The scheduler fixes a step's width before the last step's tokens are known, and a step
costs the same whether its drafts match or not. So the gate goes by what the requests'
recent drafts gained. While it is shut, steps have one token for each request.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from .config import uses_predictions

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# What drafts add to a step, where a step without them takes 1. These are estimates for
# a decoder of 7B parameters. They have not been measured.
_STEP_COST, _TOKEN_COST = 0.03, 0.002
# The same for each token of the longest context. If attention does not split the KV
# cache between thread blocks, each block walks through all of it.
_SPLIT_COST, _UNSPLIT_COST = 1 / 500_000, 1 / 30_000
# Triton's attention splits the cache for steps of up to 8 tokens for each request.
_TRITON_SPLIT_WIDTH = 7
# With each step, what earlier drafts gained counts this much less.
_DECAY = 1 - 1 / 64
# A shut gate spends this share of the time on trying drafts again.
_TRIAL_SHARE = 0.01


@dataclass
class DraftRecord:
    """How a request's drafts have fared. It starts as if one had been a success."""

    accepted: float = 8
    drafts: float = 1

    def add(self, accepted: int) -> None:
        self.accepted += accepted
        self.drafts += 1


class DraftGate:
    def __init__(self, always_splits: bool) -> None:
        self._always_splits = always_splits
        # The time that trials may still take.
        self._credit = 0.0

    @classmethod
    def create(cls, config: "VllmConfig") -> "DraftGate | None":
        """The standalone CPU runner needs none, because it sizes each draft itself."""
        if (
            not uses_predictions(config.speculative_config)
            or current_platform.uses_standalone_cpu_model_runner()
        ):
            return None
        if (backend := config.attention_config.backend) is None:
            return cls(current_platform.is_cuda())
        unsplit = AttentionBackendEnum.TRITON_ATTN, AttentionBackendEnum.FLEX_ATTENTION
        return cls(backend not in unsplit)

    def extra_cost(self, width: int, num_requests: int, context: int) -> float:
        """How much longer drafts of this width make a step, as a share of its time."""
        splits = self._always_splits or width <= _TRITON_SPLIT_WIDTH
        attention = context * (_SPLIT_COST if splits else _UNSPLIT_COST)
        return _STEP_COST + _TOKEN_COST * width * num_requests + attention

    def choose(self, width: int, records: Sequence[DraftRecord], context: int) -> int:
        """The width of the next step's drafts, which is either `width` or 0."""
        gain = 0.0
        for record in records:
            gain += record.accepted / record.drafts / len(records)
            record.accepted *= _DECAY
            record.drafts *= _DECAY
        cost = self.extra_cost(width, len(records), context)
        if gain > cost:
            return width
        self._credit += _TRIAL_SHARE
        if self._credit < cost:
            return 0
        self._credit = 0.0
        return width
