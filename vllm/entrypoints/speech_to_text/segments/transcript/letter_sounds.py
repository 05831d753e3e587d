# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How much each moment of the audio sounds like each kind of letter, with no model."""

import unicodedata

import numpy as np
import regex as re

from vllm.utils.import_utils import PlaceholderModule

try:
    from scipy import fft, ndimage
except ImportError:
    fft = PlaceholderModule("scipy").placeholder_attr("fft")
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

# A frame's spectrum has a bin for every 25 Hz, and is used up to 8 kHz.
_BINS = 320
_BANDS = np.array([100, 300, 600, 1000, 1600, 2500, 3600]) // 25
_HARMONICS = slice(3, 81)
# The periods of a voice, from 400 to 70 Hz, in samples at 4 kHz.
_PERIODS = slice(10, 57)
_RANGE_DB = 50
# The log odds of a loud frame as the sound that a tag names.
_TAGGED = 0.08
# Added to the log odds of any letter in a pause that is beyond doubt.
_IN_SURE_PAUSE = -2.0
_BLOCK_FRAMES = 1000


def letter_kinds(word: str) -> list[int]:
    """One kind for each stretch of the word that takes about as long as a letter."""
    kinds: list[int] = []
    for char in unicodedata.normalize("NFC", word.lower()):
        bare = unicodedata.normalize("NFD", char)[0]
        kinds += next((own for pattern, own in _KINDS if pattern.match(bare)), [])
    return kinds


def _measure(audio: np.ndarray, centres: np.ndarray, size: int) -> np.ndarray:
    """For each frame: its bands in decibels, how periodic it is, and how steady."""
    samples = audio.take(centres[:, None] + np.arange(size) - size // 2, mode="clip")
    samples = np.nan_to_num(samples, posinf=0, neginf=0).clip(-1e6, 1e6)
    samples = (samples - samples.mean(axis=1, keepdims=True)) * np.hanning(size)
    spectra = np.abs(fft.rfft(samples.astype(np.float32))[:, :_BINS])
    spectra = np.pad(spectra, ((0, 0), (0, _BINS - spectra.shape[1]))) + 1e-6
    bands = 10 * np.log10(np.add.reduceat(spectra**2, _BANDS, axis=1))

    low = spectra[:, _HARMONICS]
    correlation = fft.irfft(np.pad(low, ((0, 0), (_HARMONICS.start, 0))))
    periodic = correlation[:, _PERIODS].max(axis=1) / correlation[:, 0]
    # An instrument holds its harmonics for longer than a voice does.
    comb = np.log(low) - ndimage.uniform_filter1d(np.log(low), 9)
    comb /= np.linalg.norm(comb, axis=1, keepdims=True) + 1e-3
    steady = (np.roll(comb, 4, axis=0) * np.roll(comb, -4, axis=0)).sum(axis=1)
    return np.c_[bands, periodic, steady]


def _top(values: np.ndarray) -> np.ndarray:
    """The highest value along the last axis that is more than a click."""
    return np.sort(values)[..., -min(values.shape[-1], 8)]


def _describe(
    bands: np.ndarray, periodic: np.ndarray, steady: np.ndarray
) -> np.ndarray:
    """A row for each column of `_WEIGHTS`, from -1 or 0 to 1. Sizes are in frames."""
    mean = ndimage.uniform_filter1d
    # A percentile would miss the speech where that is one word in a minute.
    noise, top = np.percentile(bands, [5, 95], axis=1)
    top = np.maximum(top, _top(bands) - 15)
    bands = (bands - np.maximum(noise, top - _RANGE_DB)[:, None]).clip(0)
    level, middle = bands.mean(axis=0), bands[1:5].mean(axis=0)
    speech = max(1, np.percentile(level, 90), 0.6 * _top(level))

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
    return np.stack([np.ones_like(loud), *rows, steady])


def _sure_pause(bands: np.ndarray) -> np.ndarray:
    """From 0 to 1, how surely a frame is too quiet, for too long, to hide a voice."""
    level = ndimage.uniform_filter1d(bands.max(axis=0), 3)
    noise, top = np.percentile(level, 5), _top(level)
    is_deep = ndimage.binary_opening(level < top - _RANGE_DB, np.ones(10))
    is_long = ndimage.minimum_filter1d(level < min(noise + 6, top - 12), 201)
    is_clear = ndimage.binary_opening(level < noise + 8, np.ones(25))
    clarity = 0.4 * np.clip((top - noise - 27) / 10, 0, 1)
    return np.maximum(is_deep | is_long, clarity * is_clear)


def describe_frames(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """A row for each column of `_WEIGHTS`, and last how surely each frame is a pause.
    Audio in which nothing changes gives no frames."""
    hop = FRAME_S * sample_rate
    centres = ((np.arange(int(len(audio) / hop + 1e-6)) + 0.5) * hop).astype(int)
    if not len(centres) or audio.min() == audio.max():
        return np.empty((_WEIGHTS.shape[1] + 1, 0))
    blocks = np.array_split(centres, 1 + len(centres) // _BLOCK_FRAMES)
    measured = np.vstack([_measure(audio, block, round(2 * hop)) for block in blocks]).T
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
