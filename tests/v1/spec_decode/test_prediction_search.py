# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The search keeps its place in a prediction that differs from the answer."""

import numpy as np
import pytest

from vllm.v1.worker.gpu.spec_decode.prediction.config import _taper
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search
from vllm.v1.worker.gpu.spec_decode.prediction.template import Template

WIDTH = 15
PROMPT = list(range(5000, 5020))
# No token comes twice, so only the prediction can help.
ANSWER = list(range(1000, 1640))
OTHER = list(range(2000, 5000))


def count_steps(answer, prediction, written=1):
    """The steps after the first `written` tokens, as greedy verification takes them."""
    search = Search(np.array(prediction, int), Template(), len(PROMPT))
    tokens, done, steps = np.array(PROMPT + answer), len(PROMPT) + written, 0
    while done < len(tokens):
        draft = search.propose(tokens[:done], WIDTH).tokens
        pairs = zip(draft, tokens[done:])
        new = 1 + next((i for i, (a, b) in enumerate(pairs) if a != b), len(draft))
        done, steps = done + new, steps + 1
    return steps


@pytest.mark.parametrize(
    ("prediction", "extra_steps"),
    [
        pytest.param(ANSWER, 0, id="equal"),
        pytest.param(ANSWER[:99] + [7] + ANSWER[100:], 1, id="one replaced"),
        pytest.param(ANSWER[:99] + [7, 8, 9] + ANSWER[102:], 3, id="three replaced"),
        pytest.param(ANSWER[:99] + [7] + ANSWER[99:], 1, id="one added"),
        pytest.param(ANSWER[:99] + ANSWER[100:], 2, id="one missing"),
        pytest.param(ANSWER[:99] + ANSWER[129:], 32, id="30 missing"),
        pytest.param(ANSWER[:99] + OTHER + ANSWER[99:], 13, id="3,000 added"),
        pytest.param(OTHER + ANSWER, 13, id="another start"),
        pytest.param(ANSWER[320:] + ANSWER[:320], 26, id="halves swapped"),
    ],
)
def test_an_edit_costs_only_a_few_steps(prediction, extra_steps):
    assert 40 <= count_steps(ANSWER, prediction) <= 40 + extra_steps


def test_of_equal_places_it_keeps_to_the_near_one():
    header = list(range(10, 30))
    answer = [t for i in range(0, 640, 12) for t in header + ANSWER[i : i + 12]]
    assert count_steps(answer, answer) == len(answer) // 16 + (len(answer) % 16 > 1)


def test_a_resumed_request_finds_its_place_at_once():
    assert count_steps(ANSWER, ANSWER, written=480) == 10


@pytest.mark.parametrize("prediction", [[], [7], OTHER])
def test_without_a_useful_prediction_the_requests_own_tokens_draft(prediction):
    assert count_steps(ANSWER[:160] * 2, prediction) <= 159 + 13
    assert count_steps([1, 2, 3] * 107, prediction) <= 6 + 20


@pytest.mark.parametrize(
    ("width", "ranges"),
    [
        (15, [(1, 8, 15), (9, 16, 7), (17, 32, 3), (33, 64, 1), (65, 65, 0)]),
        (1, [(1, 64, 1), (65, 65, 0)]),
    ],
)
def test_drafts_narrow_as_the_batch_grows(width, ranges):
    assert _taper(width, 128) == ranges
