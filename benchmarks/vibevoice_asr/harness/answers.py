# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Seeded answers with the shape of the real model's.

The figures come from answers that the model's users have published, except those
that are marked as guesses.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from random import Random
from statistics import NormalDist

import regex as re

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

# Tokens a minute.
SPARSE, USUAL, DENSE = 320, 410, 640

_MEDIAN_S, _NINTH_DECILE_S = 3.5, 12.4
_SIGMA = math.log(_NINTH_DECILE_S / _MEDIAN_S) / NormalDist().inv_cdf(0.9)
_ADJOINING = 0.87
_TAGS = ("[Music]", "[Silence]", "[Noise]", "[Speech]", "[Cough]", "[Breathing]")
# Guesses.
_SHORTEST_S, _LONGEST_S, _LONGEST_PAUSE_S = 0.3, 45, 3
_TAGGED, _TAGS_WITH_SPEAKER = 0.05, 0.5
_SPEAKERS = 4

_TOKEN = re.compile(r'\},\{"|\}\]|\{"|":"\[?|":|[,.?!\]]"|[ \'’-]?\p{L}+|.', re.DOTALL)
_COMMON_WORDS = """the and to a of that it you we is in so this for have but be on
with not if like can just they do what was think or as are one at there all would
about know then more some out up could because how from when get will which well
our people need see very good also make right going really them other time want
now something way should maybe much here two new things work first use look take
mean only kind into than say these those where why different little next back lot
point part market design price button screen meeting idea problem number week year
team plan question change start small large simple better last long keep find give
try put call show help move cost power control project"""


def split_tokens(answer: str) -> list[str]:
    """Cut an answer as the real tokenizer does, except that every word is whole."""
    return _TOKEN.findall(answer)


def _babble(random: Random) -> Iterator[str]:
    """Words that are as unevenly common as real ones (Zipf's law)."""
    words = _COMMON_WORDS.split()
    weights = list(accumulate(1 / (rank + 10) for rank in range(len(words))))
    while True:
        yield from random.choices(words, cum_weights=weights)


def _make_turns(seconds: float, random: Random) -> list[Segment]:
    """Segments with their times and speakers. Only tags have their text."""
    turns: list[Segment] = []
    numbers: dict[int, str] = {}
    start, seconds = 0.0, math.floor(100 * seconds) / 100
    while not turns or start + _SHORTEST_S < seconds:
        length = random.lognormvariate(math.log(_MEDIAN_S), _SIGMA)
        end = round(min(start + min(max(length, _SHORTEST_S), _LONGEST_S), seconds), 2)
        tag = random.choice(_TAGS) if turns and random.random() < _TAGGED else ""
        speaker = None
        if not tag or random.random() < _TAGS_WITH_SPEAKER:
            speaker = numbers.setdefault(random.randrange(_SPEAKERS), str(len(numbers)))
        turns.append(Segment(start, end, speaker, tag))
        start = end
        if random.random() >= _ADJOINING:
            start = round(end + random.uniform(0.01, _LONGEST_PAUSE_S), 2)
    return turns


def _take_sentence(words: Iterator[str], tokens: float) -> str:
    """At least one word, and about this many tokens before the full stop."""
    taken = []
    for word in words:
        taken.append(word)
        tokens -= len(split_tokens(word))
        if tokens < 0.5:
            text = " ".join(taken).rstrip(",;:")
            stop = "" if text.endswith((".", "?", "!")) else "."
            return text[:1].upper() + text[1:] + stop
    raise ValueError("The text has too few words for a recording of this length.")


def make_segments(
    seconds: float,
    text: str | None = None,
    tokens_per_minute: float = USUAL,
    seed: int = 0,
) -> list[Segment]:
    """A meeting of four people, who say the words of `text` in order and once.

    Without a text, they say common English words at random. Times and keys take about
    260 tokens a minute, and the words take the rest of `tokens_per_minute`.
    """
    random = Random(seed)
    turns = _make_turns(seconds, random)
    words = _babble(random) if text is None else iter(text.split())
    tokens = tokens_per_minute * seconds / 60 - len(split_tokens(write_answer(turns)))
    speech_s = sum(turn.end - turn.start for turn in turns if not turn.text)
    for index, turn in enumerate(turns):
        if not turn.text:
            share = (turn.end - turn.start) / speech_s
            sentence = _take_sentence(words, share * tokens)
            turns[index] = replace(turn, text=sentence)
            tokens -= len(split_tokens(sentence)) - 1
            speech_s -= turn.end - turn.start
    return turns


def make_answer(
    seconds: float,
    text: str | None = None,
    tokens_per_minute: float = USUAL,
    seed: int = 0,
) -> str:
    """What the model would write for `make_segments`."""
    return write_answer(make_segments(seconds, text, tokens_per_minute, seed))
