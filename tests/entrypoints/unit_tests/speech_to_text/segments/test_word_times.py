# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import random
from itertools import groupby

import numpy as np
import pytest
from scipy import signal

from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
    find_sounds,
    spread_words,
)
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words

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


def say(text, rng, letter_s=0.07):
    """A crude voice: vowels buzz, `s` hisses, and other letters are nearly silent.
    `_` is half a second's pause. Returns the audio, the text, and each word's start."""
    parts, starts = [], []
    for word in text.split():
        if word != "_":
            starts.append(sum(map(len, parts)) / RATE)
        for letter, run in groupby(word.lower().strip(".,")):
            seconds = 0.5 if letter == "_" else letter_s * rng.uniform(0.7, 1.3)
            size = int(seconds * len(list(run)) * RATE)
            hertz = np.linspace(*rng.uniform(110, 150, 2), size)
            buzz = signal.sawtooth(2 * np.pi * hertz.cumsum() / RATE) * np.hanning(size)
            hiss = np.diff(rng.standard_normal(size + 3), 3)
            loudness = {"s": 0.01, "_": 0}.get(letter, 0.0005)
            parts.append(0.3 * buzz if letter in "aeiou" else loudness * hiss)
    return np.concatenate(parts), " ".join(text.replace("_", "").split()), starts


def errors(audio, text, starts):
    segment = Segment(100, 100 + len(audio) / RATE, "0", text)
    words = estimate_word_times(segment, audio.astype(np.float32), RATE)
    check_contract(segment, words)
    assert all(word.estimated for word in words)
    return np.abs(
        [w.start - 100 for w in words if w.text.strip()[-1] != "]"][-len(starts) :]
        - np.array(starts)
    )


TALK = "Take a seat. _ Both kids ate a big _ _ pasta dish, took a cab. _ _ So it goes."


@pytest.mark.parametrize("noise", [0, 0.015])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.01, 0), (1, 0.3)])
@pytest.mark.parametrize("letter_s", [0.04, 0.07, 0.13])
def test_words_start_when_they_are_said(noise, gain, offset, letter_s):
    rng = np.random.default_rng(0)
    audio, text, starts = say(f"_ _ {TALK} _", rng, letter_s)
    audio = (audio + rng.normal(0, noise, len(audio))) * gain + offset
    found = errors(audio, text, starts)
    assert np.median(found) < letter_s and np.mean(found < 0.3) > 0.8


# The quicker word is loud for no longer than a click, so only its voicing shows it.
@pytest.mark.parametrize(("letter_s", "limit"), [(0.13, 0.1), (0.07, 0.2)])
def test_one_word_is_found_in_a_long_quiet_segment(letter_s, limit):
    rng = np.random.default_rng(0)
    audio, text, starts = say("_ " * 40 + "Okay." + " _" * 40, rng, letter_s)
    assert errors(audio + rng.normal(0, 0.002, len(audio)), text, starts) < limit


def test_a_click_does_not_make_the_speech_a_pause():
    audio, text, starts = say(f"_ {TALK}", np.random.default_rng(0))
    audio /= 100
    audio[2 * RATE : 2 * RATE + 200 : 2] = 1
    assert np.median(errors(audio, text, starts)) < 0.07


def test_no_word_is_put_into_applause():
    rng = np.random.default_rng(0)
    audio, text, starts = say(f"{TALK} {'_ ' * 8} {TALK}", rng)
    first = round((starts[len(starts) // 2] - 3.5) * RATE)
    claps = np.exp(-(np.arange(3 * RATE) % 900) / 200)
    audio[first : first + 3 * RATE] = claps * rng.normal(0, 0.15, 3 * RATE)
    assert errors(audio, text, starts).max() < 0.3


@pytest.mark.parametrize("words", ["Welcome", "Welcome back to the studio."])
@pytest.mark.parametrize("tag", ["[Music]", "[Music] [Applause]"])
def test_a_tag_takes_the_time_of_its_sound(tag, words):
    audio, text, starts = say("_ " * 12 + words + " _", np.random.default_rng(0))
    times = np.arange(6 * RATE) / RATE
    notes = 220 * 2 ** (times // 0.4 % 5 / 6)
    audio[: 6 * RATE] = 0.1 * signal.sawtooth(2 * np.pi * notes * times)
    assert errors(audio, f"{tag} {text}", starts).max() < 0.2


@pytest.mark.parametrize("noise", [0, 0.015])
def test_words_are_spread_over_sounds(noise):
    text = "Good morning to you all. Please sit down, and we can begin."
    spans = [(1, 2.9), (4, 4.8), (5.3, 6.4)]
    sounds = find_sounds(bursts(spans, 8, noise), RATE, text)
    times = spread_words(split_words(text), sounds, 0, 8)
    found = np.c_[times[[0, 5, 8], 0], times[[4, 7, 11], 1]]
    np.testing.assert_allclose(found, spans, atol=0.03)


def test_a_pause_without_punctuation_falls_between_words():
    words, sounds = split_words("one two six ten one two"), [(0, 1.2), (5, 5.6)]
    times = spread_words(words, np.array(sounds), 0, 6)
    assert (times[3, 1], times[4, 0]) == pytest.approx((1.2, 5), abs=0.03)


@pytest.mark.parametrize("samples", [0, 3, 4 * RATE])
def test_without_sound_the_words_fill_the_segment(samples):
    audio = np.zeros(samples, np.float32)
    words = estimate_word_times(Segment(2, 6, "0", "a much longer one"), audio, RATE)
    assert (words[0].start, words[-1].end) == (2, 6)
    assert words[0].end - words[0].start < words[2].end - words[2].start


def test_a_long_segment_does_not_drift():
    rng = np.random.default_rng(0)
    text = " ".join(rng.choice(TALK.split(), 1200))
    assert np.percentile(errors(*say(text, rng)), 99) < 0.3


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
