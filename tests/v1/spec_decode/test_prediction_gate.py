# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A GPU's step verifies drafts only where they are expected to pay for it."""

from types import SimpleNamespace

import pytest

from vllm.config import VllmConfig
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.worker.gpu.spec_decode.prediction import gate as module
from vllm.v1.worker.gpu.spec_decode.prediction.gate import DraftGate, DraftRecord

HOUR = 50_000


def share_with_drafts(gate, records, gain, context, width=15):
    """Of 2,000 steps in which each draft gains that many tokens."""
    chosen = []
    for _ in range(2000):
        chosen.append(gate.choose(width, records, context))
        for record in records if chosen[-1] else ():
            record.add(gain)
    assert set(chosen) <= {0, width}
    return chosen.count(width) / len(chosen)


@pytest.mark.parametrize(
    ("splits", "width", "gain", "context", "pays"),
    [
        (True, 15, 0, 100, False),
        (True, 15, 0.9, HOUR, True),
        (False, 15, 0.9, 1000, True),
        (False, 15, 0.9, HOUR, False),
        (False, 15, 5, HOUR, True),
        (False, 7, 0.9, HOUR, True),
    ],
)
def test_the_gain_must_exceed_the_cost(splits, width, gain, context, pays):
    share = share_with_drafts(DraftGate(splits), [DraftRecord()], gain, context, width)
    assert share == 1 if pays else share < 0.2


@pytest.mark.parametrize("splits", [True, False])
def test_a_shut_gate_costs_little_and_opens_again(splits):
    gate, records = DraftGate(splits), [DraftRecord()]
    share_with_drafts(gate, records, 0, HOUR)
    trials = share_with_drafts(gate, records, 0, HOUR)
    assert 0 < trials * gate.extra_cost(15, 1, HOUR) < 0.011
    assert share_with_drafts(gate, records, 6, HOUR) > 0.8


def test_a_larger_batch_needs_a_larger_gain():
    eight = [DraftRecord() for _ in range(8)]
    assert share_with_drafts(DraftGate(True), [DraftRecord()], 0.15, 100) == 1
    assert share_with_drafts(DraftGate(True), eight, 0.15, 100) < 0.2


@pytest.mark.parametrize(
    ("is_cuda", "backend", "splits"),
    [
        (True, None, True),
        (True, AttentionBackendEnum.FLASHINFER, True),
        (True, AttentionBackendEnum.TRITON_ATTN, False),
        (False, None, False),
    ],
)
def test_the_cost_depends_on_the_back_end(monkeypatch, is_cuda, backend, splits):
    platform = SimpleNamespace(
        is_cuda=lambda: is_cuda, uses_standalone_cpu_model_runner=lambda: False
    )
    monkeypatch.setattr(module, "current_platform", platform)
    config = SimpleNamespace(
        speculative_config=SimpleNamespace(method="prediction"),
        attention_config=SimpleNamespace(backend=backend),
    )
    assert (DraftGate.create(config).extra_cost(15, 1, HOUR) < 0.5) == splits
    config.speculative_config.method = "ngram"
    assert DraftGate.create(config) is None


def test_a_step_without_drafts_has_a_graph():
    spec = SimpleNamespace(
        method="prediction",
        uses_dynamic_speculative_decoding=lambda: True,
        num_speculative_tokens_per_batch_size=[(1, 8, 15), (9, 16, 7)],
    )
    config = SimpleNamespace(
        scheduler_config=SimpleNamespace(max_num_seqs=12),
        speculative_config=spec,
        num_speculative_tokens=15,
    )
    lengths = VllmConfig.get_decode_cudagraph_query_lens(config, 16)
    assert lengths == {16: 8, 8: 12, 1: 12}
