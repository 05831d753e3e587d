# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import random

import numpy as np
import pytest

from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words
from vllm.model_executor.models.interfaces_segments import Segment

pytestmark = pytest.mark.skip_global_cleanup

RATE = 8000


def bursts(spans, seconds, noise=0.0):
    """Sound during `spans`, with white noise throughout."""
    rng = np.random.default_rng(0)
    audio = noise * rng.standard_normal(round(seconds * RATE), np.float32)
    for start, end in spans:
        part = audio[round(start * RATE) : round(end * RATE)]
        part += 0.1 * np.sin(np.arange(len(part)) * np.pi / 20)
    return audio


def check_contract(segment, words):
    assert "".join(word.text for word in words) == segment.text
    times = [segment.start, *(t for w in words for t in (w.start, w.end)), segment.end]
    assert times == sorted(times) and np.isfinite(times).all()


@pytest.mark.parametrize(
    "words",
    [
        ["It’s", " a", " well-known", " trick—", "mostly,", "  at", " $5.50.\n"],
        ["Il", " dit", " « oui » !", " ¿Qué?"],
        ["„Hallo“", " Welt"],
        ["... and", " 3 %"],
        ["我们", "今天", "“讨论”", "问题，", "好", "吗？"],
        ["今日は", "天気が", "いいですね。", "「東京」"],
        ["อากาศ", "ดี", "มาก", " เรา", "ไป", "เที่ยว"],
        ["오늘은", " 날씨가", " 좋네요."],
        ["𠮷😀", " 我们", "今天"],
        ["?!"],
        [],
    ],
)
def test_words_keep_their_punctuation(words):
    assert split_words("".join(words)) == words


@pytest.mark.parametrize("noise", [0, 0.015])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.01, 0), (1, 0.3)])
def test_words_start_and_end_at_pauses(noise, gain, offset):
    text = "Good morning to you all. Please sit down, and we can begin."
    spans = [(1, 2.9), (4, 4.8), (5.3, 6.4)]
    audio = bursts(spans, 8, noise) * gain + offset
    words = estimate_word_times(Segment(100, 108, "0", text), audio, RATE)
    found = [(words[a].start, words[b].end) for a, b in [(0, 4), (5, 7), (8, 11)]]
    np.testing.assert_allclose(found, np.add(spans, 100), atol=0.03)
    assert all(word.estimated for word in words)


def test_a_pause_without_punctuation_falls_between_words():
    segment = Segment(0, 6, "0", "one two six ten one two")
    words = estimate_word_times(segment, bursts([(0, 1.2), (5, 5.8)], 6), RATE)
    assert (words[3].end, words[4].start) == (1.2, 5)


def test_one_word_is_found_in_a_long_quiet_segment():
    audio = bursts([(20, 20.4)], 40, noise=0.002)
    (word,) = estimate_word_times(Segment(0, 40, "0", "Yes."), audio, RATE)
    assert (word.start, word.end) == (20, 20.4)


def test_a_click_does_not_make_the_speech_a_pause():
    audio = bursts([(1, 2), (3, 4)], 5) / 100
    audio[RATE + 800 : RATE + 1000 : 2] = 1
    words = estimate_word_times(Segment(0, 5, "0", "Good day. Come in."), audio, RATE)
    assert (words[0].start, words[1].end, words[2].start, words[3].end) == (1, 2, 3, 4)


@pytest.mark.parametrize("samples", [0, 3, 4 * RATE])
def test_without_sound_the_words_fill_the_segment(samples):
    audio = np.zeros(samples, np.float32)
    words = estimate_word_times(Segment(2, 6, "0", "a much longer one"), audio, RATE)
    assert (words[0].start, words[-1].end) == (2, 6)
    assert words[0].end - words[0].start < words[2].end - words[2].start


def test_a_long_segment_does_not_drift():
    rng = random.Random(0)
    sentences, spans, at = [], [], 0.0
    for _ in range(400):
        count = rng.randint(3, 20)
        sentences.append("Word" + " word" * (count - 1) + ".")
        spans.append((at, at + count * rng.uniform(0.27, 0.33)))
        at = spans[-1][1] + rng.uniform(0.4, 1)
    segment = Segment(0, at, "0", " ".join(sentences))
    words = estimate_word_times(segment, bursts(spans, at), RATE)
    starts = [word.start for word in words if "W" in word.text]
    np.testing.assert_allclose(starts, [start for start, _ in spans], atol=0.02)


@pytest.mark.parametrize("seed", range(100))
def test_any_text_and_audio_give_words_in_order(seed):
    rng = random.Random(seed)
    pool = [*"ab.,—「」。 \n\u00a0\u03017", " word", "今日は", "ทะเล", "😀", "x" * 500]
    text = "".join(rng.choices(pool, k=rng.choice([1, 3, 30, 300])))
    start, seconds = rng.uniform(0, 86_400), rng.choice([0, 0.004, 1, 30])
    edges = sorted(rng.uniform(0, seconds) for _ in range(rng.choice([0, 2, 10, 200])))
    audio = bursts(zip(edges[::2], edges[1::2]), seconds * rng.choice([0.9, 1, 1.1]))
    audio[: rng.choice([0, 0, 5])] = np.nan
    segment = Segment(start, start + seconds, "0", text)
    check_contract(segment, estimate_word_times(segment, audio, RATE))
