# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Made-up answers have the shape of those that the real model's users published."""

import json
from itertools import pairwise

import numpy as np
import pytest
import regex as re
from transformers import AutoTokenizer

from benchmarks.vibevoice_asr.harness import answers

from . import published

PROSE = (
    "Well, I don’t think that we should change the price, because it's what people "
    "look at first. Could you send me last week's figures? Yeah. We'll go through "
    "them on Monday, and then decide who writes the follow-up report. "
)


@pytest.fixture(scope="module")
def real_tokenizer(published_hf):
    return AutoTokenizer.from_pretrained(published_hf)


@pytest.fixture(scope="module")
def ten_hours():
    hours = (json.loads(answers.make_answer(3600, seed=seed)) for seed in range(10))
    return [segment for hour in hours for segment in hour]


@pytest.mark.parametrize("text", [None, PROSE * 500], ids=["no text", "prose"])
@pytest.mark.parametrize("tokens_per_minute", [320, 410, 640])
def test_an_hour_has_the_asked_tokens(real_tokenizer, text, tokens_per_minute):
    answer = answers.make_answer(3600, text, tokens_per_minute)
    tokens = len(real_tokenizer.encode(answer))
    assert tokens / 60 == pytest.approx(tokens_per_minute, rel=0.02)


def test_times_and_keys_take_24_to_28_tokens(real_tokenizer):
    answer = answers.make_answer(3600)
    texts = [segment["Content"] for segment in json.loads(answer)]
    in_texts = sum(len(real_tokenizer.encode(text)) for text in texts)
    assert 24 <= (len(real_tokenizer.encode(answer)) - in_texts) / len(texts) <= 28


def test_segments_are_short_and_most_adjoin(ten_hours):
    lengths = [segment["End"] - segment["Start"] for segment in ten_hours]
    assert np.percentile(lengths, [50, 90]) == pytest.approx([3.5, 12.4], rel=0.05)
    assert min(lengths) > 0 and max(lengths) > 30
    adjoin = [first["End"] == second["Start"] for first, second in pairwise(ten_hours)]
    assert np.mean(adjoin) == pytest.approx(0.87, abs=0.015)


def test_only_tags_may_lack_a_speaker(ten_hours):
    kinds = {(s["Content"].startswith("["), "Speaker" in s) for s in ten_hours}
    assert kinds == {(False, True), (True, True), (True, False)}


def test_an_answer_is_written_as_the_real_model_writes(real_tokenizer):
    ids = published.golden_prompts()[1]["generated_ids"][3:-3]
    real = real_tokenizer.decode(ids)
    # This seed gives a single segment.
    made = answers.make_answer(7.56, seed=2)
    head = real.index("VibeVoice")
    assert (made[:head], made[-4:]) == (real[:head], real[-4:])
    assert answers.split_tokens(made)[:21] == list(map(real_tokenizer.decode, ids[:21]))


def test_the_words_are_the_texts_in_order_and_once():
    text = " ".join(f"word{i}" for i in range(400))
    said = re.findall(r"[wW]ord(\d+)", answers.make_answer(120, text, 640))
    assert len(said) > 100 and list(map(int, said)) == list(range(len(said)))
    with pytest.raises(ValueError, match="too few words"):
        answers.make_answer(3600, text)


def test_a_seed_gives_one_answer():
    first, again, other = (answers.make_answer(60, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
