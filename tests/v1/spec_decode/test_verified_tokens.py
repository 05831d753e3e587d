# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where drafts narrow as the batch grows, no step has the widest for every request."""

import pytest
import torch

from vllm.config import LoRAConfig, SchedulerConfig, SpeculativeConfig
from vllm.v1.worker.gpu.warmup import warmup_kernels

from ..worker.test_gpu_warmup_blocks import _attention_group, _make_runner

NARROWING = [(1, 8, 15), (9, 48, 3), (49, 49, 0)]


def make_config(schedule):
    return SpeculativeConfig(
        method="ngram",
        num_speculative_tokens=15,
        num_speculative_tokens_per_batch_size=schedule,
    )


@pytest.mark.parametrize(
    ("schedule", "max_num_seqs", "tokens"),
    [
        (None, 256, 4096),
        (NARROWING, 4, 64),
        (NARROWING, 16, 128),
        (NARROWING, 256, 192),
        ([(1, 1, 0)], 256, 0),
    ],
)
def test_the_most_verified_tokens(schedule, max_num_seqs, tokens):
    assert make_config(schedule).max_verified_tokens(max_num_seqs) == tokens


def test_lora_needs_room_only_for_steps_that_can_happen():
    scheduler = SchedulerConfig.default_factory(
        max_num_seqs=256, max_num_batched_tokens=2048
    )
    LoRAConfig().verify_with_speculative_config(make_config(NARROWING), scheduler)
    with pytest.raises(ValueError, match="max_num_batched_tokens"):
        LoRAConfig().verify_with_speculative_config(make_config(None), scheduler)


@pytest.mark.parametrize(("schedule", "drafts"), [(None, 100), (NARROWING, 12)])
def test_the_warm_up_verifies_no_more_than_a_step_can(monkeypatch, schedule, drafts):
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda: None)
    runner = _make_runner([_attention_group()], 0, num_spec_steps=15)
    runner.speculative_config = make_config(schedule)
    runner.max_num_reqs = runner.scheduler_config.max_num_seqs = 100
    steps = []
    warmup_kernels(runner, steps.append, lambda grammar: None)
    assert max(len(step.scheduled_spec_decode_tokens) for step in steps) == drafts
    assert max(len(step.num_scheduled_tokens) for step in steps) == 100
