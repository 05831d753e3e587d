# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How much each moment of the audio sounds like each kind of letter, with no model."""

import unicodedata
from functools import lru_cache

import numpy as np
import regex as re

from vllm.utils.import_utils import PlaceholderModule

try:
    from scipy import ndimage
except ImportError:
    ndimage = PlaceholderModule("scipy").placeholder_attr("ndimage")

FRAME_S = 0.02

ANY, VOWEL, STOP, HISS, HUM, GAP = range(6)
"""The kinds of letter. A gap is the space or the punctuation after a word."""

# The first pattern that matches a character gives its kinds.
_KINDS = (
    (re.compile(r"[aeiouyæøœıαεηιουωаеиоуыэюяіє]"), [VOWEL]),
    (re.compile(r"[\p{InSC=Vowel_Dependent}\p{InSC=Vowel_Independent}]"), [VOWEL]),
    (re.compile(r"[szxßσςζξψсзцчшщж]"), [HISS]),
    (re.compile(r"[lmnrwłλμνρлмнр]"), [HUM]),
    (re.compile(r"[\p{N}\p{Sc}%&+=@]"), [ANY] * 4),
    (re.compile(r"[\p{Han}\p{Hangul}]"), [ANY, VOWEL, ANY]),
    (re.compile(r"[\p{Hiragana}\p{Katakana}]"), [STOP, VOWEL]),
    (re.compile(r"(?=\p{L})[\p{Latin}\p{Greek}\p{Cyrillic}]"), [STOP]),
    (re.compile(r"[\p{L}\p{Mc}]"), [ANY]),
)

# The log odds of each kind against a pause are a weighted sum of `_describe`'s rows.
# The weights maximise the likelihood of model-labelled word times of 57 people reading
# English, in quiet and in noise. The speech is from LibriSpeech (Vassil Panayotov and
# others, CC BY 4.0), and benchmarks/vibevoice_asr/fit_letter_sounds.py does the fit.
# fmt: off
_WEIGHTS = np.array([
    # bias  loud silent voiced  near around moving  peak  vowel  hiss steady
    [-0.55,  0.73, -0.87, -0.52,  1.32, -0.66,  0.44, -0.16,  0.68,  0.02, -0.24],
    [-0.79,  1.19, -0.81, -0.28,  0.99, -0.38,  0.17,  0.26,  0.87,  0.14, -0.26],
    [-0.25,  0.07, -1.00, -0.80,  0.84, -0.64,  0.31, -0.07, -0.51,  0.08, -0.13],
    [ 0.26,  0.11, -1.97, -0.69,  0.92, -1.02,  0.31, -0.17, -0.07,  0.88, -0.25],
    [-0.24,  0.32, -2.59,  0.13,  0.73, -0.83,  0.36,  0.14, -0.06, -0.33, -0.29],
    [ 0.59, -1.31, -1.56,  0.02,  0.27, -1.05, -0.45,  0.17, -0.26,  0.38,  0.04],
])
# fmt: on

_RANGE_DB = 50
# The log odds of a loud frame as the sound that a tag names.
_TAGGED = 0.08
# Added to the log odds of any letter in a pause that is beyond doubt.
_IN_SURE_PAUSE = -2.0
_BLOCK_FRAMES = 1000


@lru_cache(4096)
def _kinds_of(char: str) -> list[int]:
    bare = unicodedata.normalize("NFD", char)[0]
    return next((own for pattern, own in _KINDS if pattern.match(bare)), [])


def letter_kinds(word: str) -> list[int]:
    """One kind for each stretch of the word that takes about as long as a letter."""
    chars = unicodedata.normalize("NFC", word.lower())
    return [kind for char in chars for kind in _kinds_of(char)]


def _top(ordered: np.ndarray) -> np.ndarray:
    """The highest value along the last axis that is more than a click."""
    return ordered[..., -min(ordered.shape[-1], 8)]


def _percentile(ordered: np.ndarray, percent: int) -> np.ndarray:
    """As `np.percentile`, whose checks take longer than a short segment's sorting."""
    last = ordered.shape[-1] - 1
    below, share = divmod(last * percent, 100)
    low, high = ordered[..., below], ordered[..., min(last, below + 1)]
    return low + (high - low) * np.float64(share / 100)


def _lasts(holds: np.ndarray, frames: int) -> np.ndarray:
    """Where it holds for at least that many frames in a row."""
    window = np.ones(frames)
    return np.convolve(np.convolve(holds, window) == frames, window, "valid") > 0


def _describe(
    bands: np.ndarray, periodic: np.ndarray, steady: np.ndarray
) -> np.ndarray:
    """A row for each column of `_WEIGHTS`, from -1 or 0 to 1. Sizes are in frames."""
    mean = ndimage.uniform_filter1d
    # A percentile would miss the speech where that is one word in a minute.
    ordered = np.sort(bands)
    noise = _percentile(ordered, 5)
    top = np.maximum(_percentile(ordered, 95), _top(ordered) - 15)
    bands = (bands - np.maximum(noise, top - _RANGE_DB)[:, None]).clip(0)
    level, middle = bands.mean(axis=0), bands[1:5].mean(axis=0)
    ordered = np.sort(level)
    speech = max(1, float(_percentile(ordered, 90)), 0.6 * float(_top(ordered)))

    loud = (level / speech).clip(0, 1)
    # Noise may hide a faint voice, so a low level says less there.
    silent = (1 - loud / 0.3).clip(0) * min(1, speech / 25)
    voiced = ((periodic - 0.17) / 0.23).clip(0, 1)
    near = ndimage.maximum_filter1d(voiced, 9)
    change = np.abs(mean(bands, 3) - mean(bands, 15)).mean(axis=0)
    moving = (4 * mean(change, 11) / speech).clip(0, 1)
    peak = np.tanh((middle - mean(middle, 11)) / 3)
    tilt = bands[-1] - middle
    hiss = np.tanh((tilt - mean(tilt, 25)) / 6)
    steady = (2.5 * mean(steady, 25)).clip(0, 1)
    rows = loud, silent, voiced, near, mean(near, 41), moving, peak, peak * near, hiss
    return np.array([np.ones_like(loud), *rows, steady])


def _sure_pause(bands: np.ndarray) -> np.ndarray:
    """From 0 to 1, how surely a frame is too quiet, for too long, to hide a voice."""
    level = ndimage.uniform_filter1d(bands.max(axis=0), 3)
    ordered = np.sort(level)
    noise, top = _percentile(ordered, 5), _top(ordered)
    is_deep = _lasts(level < top - _RANGE_DB, 10)
    is_long = ndimage.minimum_filter1d(level < min(noise + 6, top - 12), 201)
    is_clear = _lasts(level < noise + 8, 25)
    clarity = 0.4 * np.clip((top - noise - 27) / 10, 0, 1)
    return np.maximum(is_deep | is_long, clarity * is_clear)


def describe_frames(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """A row for each column of `_WEIGHTS`, and last how surely each frame is a pause.
    Audio in which nothing changes gives no frames."""
    from .spectra import measure_frames

    hop = FRAME_S * sample_rate
    centres = ((np.arange(int(len(audio) / hop + 1e-6)) + 0.5) * hop).astype(int)
    if not len(centres) or audio.min() == audio.max():
        return np.empty((_WEIGHTS.shape[1] + 1, 0))
    blocks = np.array_split(centres, 1 + len(centres) // _BLOCK_FRAMES)
    size = round(2 * hop)
    measured = np.hstack([measure_frames(audio, block, size) for block in blocks])
    bands = measured[:-2]
    return np.vstack([_describe(bands, *measured[-2:]), _sure_pause(bands)])


def score_frames(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What `score_letters` gives, from `describe_frames`'s rows and any weights."""
    kinds = weights @ rows[:-1] + _IN_SURE_PAUSE * rows[-1]
    return np.vstack([kinds, _TAGGED * rows[1]])


def score_letters(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Log odds against a pause, of each kind and last of a sound that has a tag:
    [kinds + 1, frames]. Audio in which nothing changes gives no frames."""
    return score_frames(describe_frames(audio, sample_rate), _WEIGHTS)
