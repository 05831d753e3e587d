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
from vllm.v1.worker.gpu.spec_decode.prediction.template import Field, Template

if not HAS_TRITON:
    pytest.skip("needs Triton", allow_module_level=True)

from vllm import SamplingParams
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.spec_decode.prediction import speculator as module
from vllm.v1.worker.gpu.spec_decode.prediction.speculator import PredictionSpeculator
from vllm.v1.worker.gpu.states import RequestState

DEVICE = torch.device(current_platform.device_type)
VOCABULARY, CONTEXT = 40, 5000
TIME, START = Field("time"), Field("time", "1", repeats=True)
HEAD = START, "34 35", TIME, "34 36", Field("speaker", "2"), "34 37"
# Only the last ten tokens of the vocabulary are in phrases.
TEMPLATE = Template.encode(
    [("30 33", *HEAD), ("31 32 33", *HEAD)], lambda text: list(map(int, text.split()))
)


def make_speculator(monkeypatch, template, width, device):
    monkeypatch.setattr(module, "load_template", lambda config: template)
    states = RequestState(3, CONTEXT, 64, width, VOCABULARY, device)
    return PredictionSpeculator(MagicMock(), device, states), states


def make_answer(random):
    """Records in the template's format. Some values are too long for a field."""
    answer, end = [30, 33], [1]
    while len(answer) < 900:
        start, end = end, random.integers(0, 4, random.choice([1, 3, 4, 20])).tolist()
        text = random.integers(0, 30, random.integers(12)).tolist()
        speaker = [34, 36, random.integers(3)] * (random.random() < 0.8)
        answer += [*start, 34, 35, *end, *speaker, 34, 37, *text, 31, 32, 33]
    return np.array(answer[:900])


@pytest.mark.parametrize(
    ("width", "template"), [(15, TEMPLATE), (4, Template())], ids=["phrases", "none"]
)
def test_ragged_requests_that_come_and_go(monkeypatch, width, template):
    random = np.random.default_rng(width)
    speculator, states = make_speculator(monkeypatch, template, width, DEVICE)
    requests = {}

    def add(slot, prompt_length, skipped, length, written=0):
        # Some of a prompt's tokens are outside the vocabulary.
        prompt = random.integers(0, VOCABULARY + 5, prompt_length)
        answer = make_answer(random)
        kept = np.where(random.random(900) < 0.05, 0, answer)[random.random(900) > 0.05]
        prediction = np.r_[random.integers(0, VOCABULARY, skipped), kept][:length]
        params = SamplingParams(prediction_token_ids=prediction.tolist())
        states.prompt_len.np[slot] = prompt_length
        speculator.add_request(slot, SimpleNamespace(sampling_params=params))
        tokens = np.r_[prompt, answer]
        states.all_token_ids.gpu[slot, : len(tokens)] = torch.tensor(tokens)
        states.total_len.gpu[slot] = prompt_length + written
        requests[slot] = Search(prediction[:CONTEXT], template, prompt_length), tokens

    # The first two cross the kernel's blocks, and the second exceeds the context.
    add(0, 4090, 0, 900)
    add(1, 3, 4300, 6000)
    add(2, 1, 0, 0)
    for step in range(30):
        if step == 15:
            add(1, 20, 0, 900)
            add(1, 30, 0, 5)
            # As after a preemption.
            add(0, 10, 0, 900, written=300)
        slots = random.permutation(3)
        sampled = random.integers(0, width + 2, 3)
        states.total_len.gpu[slots] += torch.tensor(sampled, device=DEVICE).int()
        batch = SimpleNamespace(num_reqs=3, idx_mapping=torch.tensor(slots).to(DEVICE))
        num_sampled = torch.tensor(sampled, device=DEVICE).int()
        # In some steps the gate is shut.
        wanted = width * (step % 7 != 6)
        drafts = speculator.propose(
            batch, None, None, None, None, num_sampled, num_speculative_tokens=wanted
        )
        for draft, slot, new in zip(drafts.tolist(), slots, sampled):
            if new and wanted:
                search, tokens = requests[slot]
                done = int(states.total_len.gpu[slot])
                proposal = search.propose(tokens[:done], width)
                expected = [min(token, VOCABULARY - 1) for token in proposal.tokens]
                assert draft == expected + [0] * (width - len(expected))


def test_the_host_reads_nothing_from_the_device(monkeypatch):
    """A tensor on the meta device has no values, so reading one would raise."""
    monkeypatch.setattr(module, "_propose_kernel", kernel := MagicMock())
    monkeypatch.setattr(buffer_utils, "_apply_write_kernel", MagicMock())
    meta = torch.device("meta")
    speculator, _ = make_speculator(monkeypatch, TEMPLATE, 15, meta)
    params = SamplingParams(prediction_token_ids=[1, 2, 3])
    speculator.add_request(0, SimpleNamespace(sampling_params=params))
    ones = torch.ones(2, dtype=torch.int32, device=meta)
    batch = SimpleNamespace(num_reqs=2, idx_mapping=ones)
    assert speculator.propose(batch, None, None, None, None, ones).shape == (2, 15)
    kernel.__getitem__.return_value.assert_called_once()
