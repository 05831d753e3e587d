# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The kernel drafts what the search on the host drafts."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from vllm.platforms import current_platform
from vllm.triton_utils import HAS_TRITON
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search

if not HAS_TRITON:
    pytest.skip("needs Triton", allow_module_level=True)

from vllm import SamplingParams
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.spec_decode.prediction import speculator as module
from vllm.v1.worker.gpu.spec_decode.prediction.speculator import PredictionSpeculator
from vllm.v1.worker.gpu.states import RequestState

DEVICE = torch.device(current_platform.device_type)
VOCABULARY, CONTEXT = 40, 5000


@pytest.mark.parametrize("width", [15, 4])
def test_ragged_requests_that_come_and_go(width):
    random = np.random.default_rng(width)
    states = RequestState(3, CONTEXT, 64, width, VOCABULARY, DEVICE, 1, True)
    speculator = PredictionSpeculator(None, DEVICE, states)
    requests = {}

    def add(slot, prompt_length, skipped, length):
        # Some of a prompt's tokens are outside the vocabulary.
        prompt = random.integers(0, VOCABULARY + 5, prompt_length)
        answer = random.integers(0, VOCABULARY, 900)
        kept = np.where(random.random(900) < 0.05, 0, answer)[random.random(900) > 0.05]
        prediction = np.r_[random.integers(0, VOCABULARY, skipped), kept][:length]
        params = SamplingParams(prediction_token_ids=prediction.tolist())
        speculator.add_request(slot, SimpleNamespace(sampling_params=params))
        tokens = np.r_[prompt, answer]
        states.all_token_ids.gpu[slot, : len(tokens)] = torch.tensor(tokens)
        states.total_len.gpu[slot] = prompt_length
        requests[slot] = Search(prediction[:CONTEXT]), tokens

    # The first two cross the kernel's blocks, and the second exceeds the context.
    add(0, 4090, 0, 900)
    add(1, 3, 4300, 6000)
    add(2, 1, 0, 5)
    from_prediction = 0
    for step in range(30):
        if step == 15:
            add(1, 20, 0, 900)
            add(1, 30, 0, 0)
        slots = random.permutation(3)
        sampled = random.integers(0, width + 2, 3)
        states.total_len.gpu[slots] += torch.tensor(sampled, device=DEVICE).int()
        batch = SimpleNamespace(num_reqs=3, idx_mapping=torch.tensor(slots).to(DEVICE))
        num_sampled = torch.tensor(sampled, device=DEVICE).int()
        drafts = speculator.propose(batch, None, None, None, None, num_sampled)
        for draft, slot, new in zip(drafts.tolist(), slots, sampled):
            if new:
                search, tokens = requests[slot]
                done = int(states.total_len.gpu[slot])
                proposal = search.propose(tokens[:done], new, width)
                expected = [t * (t < VOCABULARY) for t in proposal.tokens]
                assert draft == expected + [0] * (width - len(expected))
                from_prediction += proposal.is_predicted
    assert from_prediction > 20


def test_the_host_reads_nothing_from_the_device(monkeypatch):
    """A tensor on the meta device has no values, so reading one would raise."""
    monkeypatch.setattr(module, "_propose_kernel", kernel := MagicMock())
    monkeypatch.setattr(buffer_utils, "_apply_write_kernel", MagicMock())
    meta = torch.device("meta")
    states = RequestState(3, CONTEXT, 64, 15, VOCABULARY, meta, 1, True)
    speculator = PredictionSpeculator(None, meta, states)
    params = SamplingParams(prediction_token_ids=[1, 2, 3])
    speculator.add_request(0, SimpleNamespace(sampling_params=params))
    ones = torch.ones(2, dtype=torch.int32, device=meta)
    batch = SimpleNamespace(num_reqs=2, idx_mapping=ones)
    assert speculator.propose(batch, None, None, None, None, ones).shape == (2, 15)
    kernel.__getitem__.return_value.assert_called_once()
