# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Renders phrases with libespeak-ng, which also tells when each word begins."""

import ctypes.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import soxr
from tqdm import tqdm

from benchmarks.vibevoice_asr.espeak import Synthesizer

from .timeline import SAMPLE_RATE, Turn
from .vocabulary import AUDIBLE, VOICES, WORDS, Script, draw_script


@dataclass(frozen=True)
class Phrase:
    pcm: np.ndarray
    """16-bit samples, without silence at either end."""
    turn: Turn


def find_library() -> str | None:
    return ctypes.util.find_library("espeak-ng")


def _say(synthesizer: Synthesizer, script: Script) -> Phrase:
    synthesizer.choose_delivery(script.speed, script.pitch)
    pcm, word_onsets = synthesizer.say(script.text)
    pcm = soxr.resample(pcm, synthesizer.rate, SAMPLE_RATE)
    first, last = np.flatnonzero(np.abs(pcm / 2**15) > AUDIBLE)[[0, -1]]

    # A word ends where the next begins. Pairs such as "no one" are reported as
    # one word, so the boundary inside them is interpolated.
    words = script.text.split()
    columns = list(accumulate(len(word) + 1 for word in words))
    onsets = {c: ms * SAMPLE_RATE / 1000 for c, ms in word_onsets}
    known = {0: first} | {c: onsets[c] for c in columns[:-1] if c in onsets}
    known[columns[-1]] = last
    ends = np.interp(columns, list(known), list(known.values())) - first
    turn = Turn(
        VOICES.index(script.voice),
        tuple(map(WORDS.index, words)),
        tuple(map(int, ends)),
    )
    return Phrase(pcm[first : last + 1], turn)


def _render(count: int, seed: tuple[int, ...]) -> list[Phrase]:
    rng = np.random.default_rng(seed)
    synthesizer = Synthesizer()
    phrases = []
    for voice in VOICES:
        synthesizer.choose_voice(voice)
        for _ in tqdm(range(count // len(VOICES)), f"speak {voice}", leave=False):
            phrases.append(_say(synthesizer, draw_script(rng, voice, held_out=False)))
    return phrases


def render_phrases(count: int, seed: tuple[int, ...]) -> list[Phrase]:
    """Training phrases, equally many in each voice.

    The library carries oscillator and noise state from one phrase to the next and
    cannot reset it. A fresh process makes the result depend on the seed alone.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_render, count, seed).result()
