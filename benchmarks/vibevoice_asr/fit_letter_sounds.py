# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fits the weights of `letter_sounds.py`, and prints them.

Whisper and a CTC model label clips of English speech, and each clip is put into every
room of the word-time benchmark. From zero, the weights then climb the probability that
the search for words gives to the labelled times. Every fifth clip is held out.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from vllm.entrypoints.speech_to_text.segments.transcript.letter_sounds import (
    ANY,
    FRAME_S,
    GAP,
    describe_frames,
    score_frames,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.segments.transcript.word_lattice import (
    PAUSE,
    cross_letter,
    cross_pause,
    frame_odds,
    length_odds,
    rescale,
)
from vllm.entrypoints.speech_to_text.segments.transcript.word_search import (
    _read,
    _Word,
    find_words,
    spoken_parts,
)
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words
from vllm.multimodal.media.audio import load_audio

from . import rooms
from .forced_alignment import ForcedAlignment

WHISPER, ALIGNER = "openai/whisper-tiny.en", "facebook/wav2vec2-base-960h"
# Against the steps in these clips' loudness, the aligner marks a word's start about
# this late, and its end before a pause about this early.
LATE_S, EARLY_S = 0.06, 0.09
# A shorter time between the aligner's words is no pause.
PAUSE_S = 0.2
# A label is usually off by about this many frames, and sometimes by any number.
BLUR, STRAY = 2.0, 1e-3
# English has no letters of the kind `ANY`, so this share of the clips is read as if
# all its letters were, and as many as if some of its words' were.
UNSPELLED = 0.15
# Noise drowns some words in this share of the clips. Without that, the weights would
# take all loud noise for a pause, and push such words into their neighbours' time.
DROWNED = 0.5
EPOCHS, STEP = 2, 0.8

Labels = list[tuple[str, float, float]]


@dataclass(frozen=True)
class Example:
    room: str
    words: list[str]
    spans: dict[int, np.ndarray]
    """For each word that is no tag, the frames at which it starts and ends."""
    rows: np.ndarray


def label(recordings: Sequence[Path]) -> dict[str, Labels]:
    """Whisper's words, timed by plain forced alignment. Our own aligner would not do,
    because its times depend on the weights."""
    whisper = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    processor = WhisperProcessor.from_pretrained(WHISPER)
    align = ForcedAlignment(ALIGNER, "cpu")
    clips = [load_audio(path, sr=16_000)[0] for path in recordings]
    # The aligner knows only letters, so Whisper must spell numbers out.
    vocabulary = processor.tokenizer.get_vocab()
    digits = [id for token, id in vocabulary.items() if token.strip("Ġ").isdigit()]
    texts = []
    for first in range(0, len(clips), 16):
        inputs = processor(
            clips[first : first + 16], sampling_rate=16_000, return_tensors="pt"
        )
        ids = whisper.generate(**inputs, suppress_tokens=digits, max_length=100)
        texts += processor.batch_decode(ids, skip_special_tokens=True)
    labels = {}
    for path, clip, text in zip(tqdm(recordings), clips, texts):
        words = align(Segment(0, len(clip) / 16_000, "0", text.strip()), clip, 16_000)
        labels[path.name] = [(word.text, word.start, word.end) for word in words]
    return labels


def read(recording: Path, labels: Labels) -> rooms.Reading:
    """The clip's two longest pauses divide it into sentences."""
    words = [word for word, _, _ in labels]
    starts, ends = np.array([times for _, *times in labels]).T
    gaps = starts[1:] - ends[:-1]
    starts, ends = (starts - LATE_S).clip(0), ends + EARLY_S
    ends[:-1] = np.where(gaps < PAUSE_S, starts[1:], ends[:-1])
    firsts = np.sort(gaps.argsort(kind="stable")[-2:]) + 1
    return rooms.Reading(
        load_audio(recording, sr=rooms.RATE)[0],
        ["".join(words[a:b]).strip() for a, b in pairwise([0, *firsts, len(words)])],
        np.r_[0, (ends[firsts - 1] + starts[firsts]) / 2],
        np.c_[starts, ends],
    )


def drown(reading: rooms.Reading, rng: np.random.Generator) -> rooms.Reading:
    """Twice, noise that is up to 10 dB louder replaces up to 2 s of the speech."""
    audio = reading.audio.copy()
    for start in rng.choice(reading.spans[:, 0], 2):
        part = audio[round(start * rooms.RATE) :]
        part = part[: round(rng.uniform(0.3, 2) * rooms.RATE)]
        level = reading.audio.std() * 10 ** (rng.uniform(0, 10) / 20)
        part[:] = level * rooms.white(len(part), rng)
    return replace(reading, audio=audio)


def in_rooms(
    readings: Sequence[rooms.Reading], drowned: float, rng: np.random.Generator
) -> list[Example]:
    examples = []
    for i, reading in enumerate(tqdm(readings)):
        others = [readings[(i - n) % len(readings)] for n in (1, 2, 3)]
        for name, room in rooms.rooms(others).items():
            heard = room(
                drown(reading, rng) if rng.random() < drowned else reading, rng
            )
            words = split_words(" ".join(heard.sentences))
            spoken = [at for at, word in enumerate(spoken_parts(words)) if word.strip()]
            spans = dict(zip(spoken, heard.spans / FRAME_S, strict=True))
            rows = describe_frames(heard.audio, rooms.RATE)
            examples.append(Example(name, words, spans, rows))
    return examples


def occupancy(
    letters: Sequence[_Word], scores: np.ndarray, pace: float, odds: np.ndarray
) -> np.ndarray:
    """The probability that each frame is of each kind: [kinds, frames].

    `odds` weighs each letter's start and end at each frame: [letters, 2, frames + 1].
    """
    frames, lengths = frame_odds(scores), length_odds(pace)

    def cross(letter: _Word, weights: np.ndarray, back: bool) -> np.ndarray:
        if letter.kinds:
            weights = cross_letter(weights, frames[letter.kinds[0]], lengths, back)
        else:
            weights = cross_pause(weights, frames[-1], back)
        rescale(weights, back)
        return weights

    def pause(weights: np.ndarray, back: bool) -> np.ndarray:
        return cross_pause(weights, frames[PAUSE], back)

    edges = np.empty_like(odds)
    is_first = (np.arange(odds.shape[-1]) == 0).astype(float)
    weights = pause(is_first, back=False)
    for letter, own, (start, end) in zip(letters, edges, odds):
        own[0] = weights * start
        weights = own[1] = cross(letter, own[0], back=False) * end
        if letter.pause_odds:
            weights = weights + letter.pause_odds * pause(weights, back=False)
    weights = is_first[::-1].copy()
    for letter, own, (start, end) in zip(letters[::-1], edges[::-1], odds[::-1]):
        if letter.pause_odds:
            weights = weights + letter.pause_odds * pause(weights, back=True)
        own[1] *= weights
        weights = cross(letter, weights * end, back=True)
        own[0] *= weights
        weights = weights * start
    edges /= edges.sum(axis=2, keepdims=True)
    is_kind = [[x.kinds == [kind] for x in letters] for kind in range(GAP + 1)]
    return (is_kind @ (edges[:, 0] - edges[:, 1])).cumsum(axis=1)[:, :-1]


def gradient(
    example: Example, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Of the labels' log probability: what each kind sounds like when the search is
    told the labels, less what it sounds like when the search is not."""
    unspelled = rng.choice([0, 0.3, 1], p=[1 - 2 * UNSPELLED, UNSPELLED, UNSPELLED])
    letters: list[_Word] = []
    places = []
    for i, word in enumerate(_read(example.words, [()] * len(example.words))):
        kinds = word.kinds
        if rng.random() < unspelled:
            kinds = [GAP if kind == GAP else ANY for kind in kinds]
        if i in example.spans:
            places.append((len(letters), len(letters) + len(kinds) - 1))
        letters += [_Word([kind], 0, []) for kind in kinds[:-1]]
        letters.append(replace(word, kinds=kinds[-1:]))

    spans = np.array(list(example.spans.values()))
    pace = np.diff(spans).sum() / sum(len(letter.kinds) for letter in letters)
    scores = score_frames(example.rows, weights)
    edges = np.arange(scores.shape[1] + 1)
    free, told = np.ones((2, len(letters), 2, len(edges)))
    distances = (edges - spans[..., None]) / BLUR
    # Where words touch, they share one label.
    shares = np.ones_like(spans)
    shares[:-1, 1] = spans[:-1, 1] < spans[1:, 0]
    told[places, [0, 1]] = (np.exp(-(distances**2) / 2) + STRAY) ** shares[..., None]
    surplus = occupancy(letters, scores, pace, told)
    surplus -= occupancy(letters, scores, pace, free)
    return surplus @ example.rows[:-1].T


def fit(examples: Sequence[Example], rng: np.random.Generator) -> np.ndarray:
    """The mean over the second half of AdaGrad's steps. It keeps a full matrix,
    because the rows that describe a frame are much alike."""
    weights = np.zeros((GAP + 1, len(examples[0].rows) - 1))
    squares, path = np.eye(weights.size), []
    for i in tqdm(np.hstack([rng.permutation(len(examples)) for _ in range(EPOCHS)])):
        slope = gradient(examples[i], weights, rng).ravel()
        squares += np.outer(slope, slope)
        values, vectors = np.linalg.eigh(squares)
        step = vectors @ (slope @ vectors / np.sqrt(values))
        weights = weights + STEP * step.reshape(weights.shape)
        path.append(weights)
    return np.mean(path[len(path) // 2 :], axis=0).round(2)


def errors(examples: Sequence[Example], weights: np.ndarray) -> dict[str, list[float]]:
    """For each room, how many seconds each word's start is from its label."""
    found: dict[str, list[float]] = {example.room: [] for example in examples}
    for example in examples:
        frames = find_words(example.words, score_frames(example.rows, weights))
        found[example.room] += [
            FRAME_S * abs(frames[i, 0] - start)
            for i, (start, _) in example.spans.items()
        ]
    return found


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of clips of under 30 s")
    parser.add_argument("--clips", type=int, default=80, help="the first ones by name")
    parser.add_argument(
        "--labels",
        type=Path,
        default=Path("build/benchmarks/letter_labels.json"),
        help="is written once, and read from then on",
    )
    args = parser.parse_args(argv)
    recordings = sorted(args.folder.iterdir())[: args.clips]
    if not args.labels.exists():
        args.labels.parent.mkdir(parents=True, exist_ok=True)
        args.labels.write_text(json.dumps(label(recordings)))
    labels = json.loads(args.labels.read_text())
    readings = [
        read(path, labels[path.name])
        for path in recordings
        # A few words have no room for the benchmark's pauses and bursts.
        if len(labels[path.name]) >= 15
    ]
    rng = np.random.default_rng(0)
    held_out = in_rooms(readings[::5], 0, rng)
    del readings[::5]
    weights = fit(in_rooms(readings, DROWNED, rng), rng)
    print("Errors of held-out word starts, as median / 90th percentile:")
    for room, own in errors(held_out, weights).items():
        print(f"{room}: {np.median(own):.2f} / {np.percentile(own, 90):.2f} s")
    for row in weights:
        print(f"    [{', '.join(f'{weight:5.2f}' for weight in row)}],")


if __name__ == "__main__":
    main()
