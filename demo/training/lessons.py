# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a conversation into tokens, with hints on how to arrive at its transcript.

Every label belongs to a position of the sequence. Those of an answer token lie on
the position before it, which predicts it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from . import text
from .model import AUDIO_TOKEN_ID
from .probes import IGNORE
from .splicing import Stretch
from .timeline import HOP, SAMPLE_RATE
from .vocabulary import WORDS

Span = tuple[int, int]
"""Frames, without the second. The marker that ends the audio counts as a frame."""


@dataclass(frozen=True)
class Lesson:
    latents: np.ndarray
    ids: np.ndarray
    positions: np.ndarray
    labels: dict[str, np.ndarray]
    """The `next` token, and the facts for the probes."""
    looks: dict[str, list[tuple[int, int, int]]]
    """For each kind of guided head: a position, and the range it should attend to."""


@dataclass(frozen=True)
class _Piece:
    """A part of the answer, and the hints for the positions that predict it."""

    text: str
    facts: dict[str, int] = field(default_factory=dict)
    looks: dict[str, Span] = field(default_factory=dict)


def _speakers(audio: Stretch) -> list[int]:
    order = list(dict.fromkeys(turn.voice for turn in audio.turns))
    return [order.index(turn.voice) for turn in audio.turns]


def _answer(audio: Stretch) -> Iterator[_Piece]:
    frames = len(audio.latents)
    onsets = [turn.first_frame for turn in audio.turns] + [frames]
    # Transformers' prompt leaves the assistant's header to the model.
    yield _Piece(text.ASSISTANT)
    yield _Piece("[")
    for index, (turn, speaker) in enumerate(zip(audio.turns, _speakers(audio))):
        first, last = turn.first_frame, turn.last_frame
        facts = {"turn": index + 1, "count": 0}
        opening = text.NEXT_START if index else text.FIRST_START
        yield _Piece(opening, facts, {"turn": (first, first + 1)})
        yield _Piece(text.time_of(first), facts, {"turn": (first, first + 1)})
        # The encoders are causal: only the next frame knows that the turn is over.
        after = (last + 1, last + 2)
        yield _Piece(text.END, facts)
        yield _Piece(text.time_of(last), facts, {"turn": after})
        yield _Piece(text.SPEAKER, facts)
        inside = (min(first + 1, last), last + 1)
        yield _Piece(str(speaker), facts | {"speaker": speaker}, {"turn": inside})
        yield _Piece(text.CONTENT, facts)

        spoken = " ".join(WORDS[word] for word in turn.words)
        edges = [*turn.word_frames, min(last + 3, onsets[index + 1])]
        for count, word in enumerate(spoken.replace(" ", "| ").split("|"), 1):
            start, stop = edges[count - 1 : count + 1]
            span = (start, max(stop, start + 1))
            yield _Piece(word, facts | {"count": count}, {"word": span, "turn": after})
        yield _Piece(text.CLOSE, facts | {"count": len(edges)}, {"turn": after})
    facts = {"turn": len(audio.turns) + 1, "count": 0}
    yield _Piece("]", facts, {"turn": (frames, frames + 1)})
    yield _Piece("<|im_end|>")


def _frame_facts(audio: Stretch) -> dict[str, np.ndarray]:
    frame = np.arange(len(audio.latents) + 1)
    facts = {"frame": frame, "second": frame * HOP // SAMPLE_RATE}
    facts |= {name: np.zeros_like(frame) for name in ("turn", "count", "voices")}
    facts["speaker"] = np.full_like(frame, IGNORE)
    speakers = _speakers(audio)
    for index, turn in enumerate(audio.turns):
        first = turn.first_frame
        facts["turn"][first:] = index + 1
        facts["count"][first:] = np.searchsorted(turn.word_frames, frame, "right")[
            first:
        ]
        facts["voices"][first:] = 1 + max(speakers[: index + 1])
        facts["voices"][first] = IGNORE  # It may hold only a few samples of the voice.
        facts["speaker"][first + 1 : turn.last_frame + 2] = speakers[index]
    return facts


def _debuts(audio: Stretch) -> Iterator[tuple[int, Span]]:
    """Each frame of speech, and the first turn in its voice.

    The number of voices heard by then is the speaker's number.
    """
    debuts: dict[int, Span] = {}
    for turn in audio.turns:
        own = (turn.first_frame + 1, turn.last_frame + 2)
        debut = debuts.setdefault(turn.voice, own)
        for frame in range(*own):
            yield frame, debut


def make_lesson(
    audio: Stretch, tokenize: Callable[[str], list[int]], context: str, gap: int
) -> Lesson:
    """`gap` positions are skipped after the context, as if it were that much longer."""
    before = tokenize(text.BEFORE_AUDIO)
    origin = len(before)
    ids = before + [AUDIO_TOKEN_ID] * len(audio.latents)
    ids += tokenize(text.after_audio(audio.samples, context))
    prompt_length = len(ids)
    pieces = [(token, p) for p in _answer(audio) for token in tokenize(p.text)]
    ids += [token for token, _ in pieces[:-1]]

    labels: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(ids), IGNORE))
    looks = defaultdict(list)
    for name, values in _frame_facts(audio).items():
        labels[name][origin : origin + len(values)] = values
    for frame, (start, stop) in _debuts(audio):
        looks["debut"].append((origin + frame, origin + start, origin + stop))
    for position, (token, piece) in enumerate(pieces, prompt_length - 1):
        labels["next"][position] = token
        for name, value in piece.facts.items():
            labels[name][position] = value
        for name, (start, stop) in piece.looks.items():
            looks[name].append((position, origin + start, origin + stop))

    positions = np.arange(len(ids))
    positions[prompt_length - 3 :] += gap  # The request, <|im_end|> and a newline.
    return Lesson(audio.latents, np.array(ids), positions, dict(labels), dict(looks))
