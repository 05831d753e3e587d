# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Subtitle cues from segments: when each is shown, and which name their speaker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import regex as re
from pydantic import ValidationError

from ..options import StyleOptions, refusal
from ..transcript.even_times import even_word_times
from ..transcript.segment import Segment
from ..transcript.words import columns, printable, split_words
from .cue_layout import MAX_CUE_MS, MIN_CUE_MS, CueWord, Layout, fit_words

_READING_MS_PER_COLUMN = 60
_LINGER_MS = 400
"""How long a cue stays after its last word."""
_FLICKER_MS = 300
"""A shorter gap between two cues is closed."""
_SHORTEST_LABEL = len("A…: ")
_STRONG_LETTER = re.compile(r"([\p{Bidi_Class=R}\p{Bidi_Class=AL}])|\p{L}")


@dataclass(frozen=True, slots=True)
class CueStyle:
    max_line_width: int = 42
    """In columns, of which a wide character takes two. With 0, each segment is one
    cue of one line."""
    max_line_count: int = 2
    speaker_labels: bool = True
    names: frozenset[str] = frozenset()
    """Speakers that are shown as they are. Others that are all digits are shown as
    "Speaker N"."""
    language: str | None = None
    """If it is known, no cue ends at one of its abbreviations."""

    def __post_init__(self) -> None:
        try:
            StyleOptions.model_validate(self, from_attributes=True)
        except ValidationError as error:
            raise ValueError(str(refusal(error))) from None


@dataclass(frozen=True, slots=True)
class Cue:
    start: int
    end: int
    """In milliseconds."""
    speaker: str | None
    """The name to show, if any."""
    lines: list[str]
    right_to_left: bool = False


@dataclass(slots=True)
class _Turn:
    """A segment, and the milliseconds that its cues may take."""

    segment: Segment
    speaker: str | None
    start: int
    end: int
    right_to_left: bool
    interleaved: bool = False
    """Whether another speaker's cues may come between its own."""


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000 + 1e-6)


def shown_name(speaker: str | None, style: CueStyle) -> str | None:
    name = printable(speaker or "")
    if not name or not style.speaker_labels:
        return None
    return f"Speaker {name}" if name.isdigit() and speaker not in style.names else name


def is_right_to_left(text: str) -> bool:
    """Whether most words are. The first word outweighs two others."""
    letters = filter(None, map(_STRONG_LETTER.search, split_words(text)))
    votes = [1 if letter[1] else -1 for letter in letters]
    return bool(votes) and sum(votes) + 1.5 * votes[0] > 0


def _label(turn: _Turn, room: int) -> str:
    """The speaker's name and a colon, shortened to `room` columns."""
    if turn.speaker is None:
        return ""
    for name in (turn.speaker, printable(turn.segment.speaker or "")):
        if columns(name) < room:
            return f"{name}:"
    # The middle goes, since names often differ only at their end.
    letters = re.findall(r"\X", name)
    for kept in range(min(len(letters), room) - 1, 0, -1):
        head, tail = letters[: (kept + 1) // 2], letters[len(letters) - kept // 2 :]
        label = "".join([*head, "…", *tail, ":"])
        if columns(label) <= room:
            return label
    return "…:"


def _plan_turns(segments: Sequence[Segment], style: CueStyle) -> list[_Turn]:
    """Turns in order of time. Those of one speaker do not overlap."""
    turns = [
        _Turn(
            s,
            shown_name(s.speaker, style),
            _milliseconds(s.start),
            _milliseconds(s.end),
            is_right_to_left(s.text),
        )
        for s in sorted(segments, key=lambda segment: segment.start)
        if printable(s.text)
    ]
    latest: dict[tuple[str | None, bool], _Turn] = {}
    for i, turn in enumerate(turns):
        # Even if each character became a cue, each must last a millisecond.
        least = len(turn.segment.text)
        if turn.end - turn.start < least:
            # Nobody speaks so fast. The text gets what time is free after it.
            turn.end = turn.start + max(MIN_CUE_MS, least * _READING_MS_PER_COLUMN)
            if i + 1 < len(turns):
                turn.end = max(turn.start + least, min(turn.end, turns[i + 1].start))
        # A gap takes no time from speech that has no speaker either.
        voice = turn.segment.speaker, turn.segment.is_gap
        before = latest.get(voice)
        if before and before.end > turn.start:
            # They share the time that both claim, in proportion to their lengths.
            own, other = turn.end - turn.start, before.end - before.start
            turn.end = max(turn.end, before.end)
            fair = before.start + (turn.end - before.start) * other // (own + other)
            soonest = max(turn.start, before.start + len(before.segment.text))
            before.end = turn.start = min(before.end, max(soonest, fair))
            turn.end = max(turn.end, turn.start + least)
        latest[voice] = turn

    turns.sort(key=lambda turn: turn.start)
    busy_until = 0
    for turn, next_start in zip(turns, [*(t.start for t in turns[1:]), float("inf")]):
        turn.interleaved = turn.start < busy_until or next_start < turn.end
        busy_until = max(busy_until, turn.end)
    return turns


def _cue_words(turn: _Turn) -> list[CueWord]:
    """The segment's words, with their times moved into the turn's."""
    segment = turn.segment
    if segment.words and segment.end > segment.start:
        timed = segment.words
    else:
        segment = Segment(turn.start / 1000, turn.end / 1000, None, segment.text)
        timed = even_word_times(segment)
    times = np.interp(
        np.maximum.accumulate([t for word in timed for t in (word.start, word.end)]),
        (segment.start, segment.end),
        (turn.start, turn.end),
    )
    words, spaced = [], False
    for word, span in zip(timed, times.round().astype(int).reshape(-1, 2).tolist()):
        if text := printable(word.text):
            words.append(CueWord(text, spaced or word.text[0].isspace(), *span))
        spaced = word.text[-1:].isspace()
    return words


def _cue_times(
    turn: _Turn, words: Sequence[CueWord], breaks: Sequence[int]
) -> Iterator[tuple[int, int]]:
    starts: list[int] = []
    for i, first in enumerate(breaks[:-1]):
        start = min(words[first].start, turn.end - (len(breaks) - 1 - i))
        starts.append(max(start, starts[-1] + 1) if starts else start)
    free = turn.start
    for (first, last), (start, limit) in zip(
        pairwise(breaks), pairwise([*starts, turn.end])
    ):
        text = "".join(" " * word.spaced + word.text for word in words[first:last])
        reading = max(MIN_CUE_MS, _READING_MS_PER_COLUMN * columns(text))
        end = max(words[last - 1].end + _LINGER_MS, start + reading)
        end = limit if end + _FLICKER_MS > limit else end
        end = min(end, start + MAX_CUE_MS)
        # A cue that cannot stay long enough comes early, if the screen is free.
        yield max(free, min(start, end - MIN_CUE_MS)), end
        free = end


@dataclass(frozen=True, slots=True)
class _Draft:
    """A cue whose lines wait for the order of all cues, which decides its label."""

    start: int
    end: int
    turn: _Turn
    label: str
    layout: Layout
    first: int
    last: int


def _draft_cues(turn: _Turn, changes: bool, style: CueStyle) -> Iterator[_Draft]:
    width, words = style.max_line_width, _cue_words(turn)
    first_width = other_width = room = width
    labelled = turn.speaker is not None and (changes or turn.interleaved)
    if labelled and style.max_line_count == 1:
        # The label shares its line with a word, and gives way to it.
        first_width = width - _SHORTEST_LABEL
        other_width = first_width if turn.interleaved else width
    words = fit_words(words, first_width, other_width)
    if labelled and style.max_line_count == 1:
        beside = words if turn.interleaved else words[:1]
        room = width - 1 - max(columns(word.text) for word in beside)
    label = _label(turn, room) if labelled else ""
    indent = columns(label) + 1 if label else 0

    layout = Layout(words, width, style.max_line_count, style.language)
    # A gap is shown for as long as it lasts.
    is_one_cue = turn.end - turn.start <= MAX_CUE_MS or turn.segment.is_gap
    if is_one_cue and layout.lines(0, len(words), indent):
        yield _Draft(turn.start, turn.end, turn, label, layout, 0, len(words))
        return
    breaks = layout.breaks(turn.end, indent, indent if turn.interleaved else 0)
    for times, span in zip(_cue_times(turn, words, breaks), pairwise(breaks)):
        yield _Draft(*times, turn, label, layout, *span)


def _whole_segment(segment: Segment, style: CueStyle, labels_in_text: bool) -> Cue:
    # A cue must last a while, and a blank line would end it.
    end = max(1, _milliseconds(segment.end))
    start = min(end - 1, _milliseconds(segment.start))
    name, text = shown_name(segment.speaker, style), printable(segment.text)
    line = f"{name}: {text}" if name and labels_in_text else text
    return Cue(start, end, name, [line], is_right_to_left(text))


def make_cues(
    segments: Sequence[Segment], style: CueStyle, labels_in_text: bool = True
) -> list[Cue]:
    """Cues in order of time, by the segments' word times or else by characters.

    Args:
        segments: They may overlap.
        style: The limits of a cue.
        labels_in_text: Whether a cue's first line names its speaker where that
            changes. The cues' times and words are the same either way.

    """
    if not style.max_line_width:
        return [_whole_segment(s, style, labels_in_text) for s in segments]

    drafts: list[_Draft] = []
    before = None
    for turn in _plan_turns(segments, style):
        changes = not before or before.interleaved or before.speaker != turn.speaker
        drafts += _draft_cues(turn, changes, style)
        before = turn
    drafts.sort(key=lambda draft: draft.start)

    cues: list[Cue] = []
    for draft in drafts:
        speaker = draft.turn.speaker
        changes = not cues or cues[-1].speaker != speaker
        label = draft.label if changes and labels_in_text else ""
        indent = columns(label) + 1 if label else 0
        lines = draft.layout.lines(draft.first, draft.last, indent)
        assert lines is not None
        lines[0] = f"{label} {lines[0]}".strip()
        direction = draft.turn.right_to_left
        cues.append(Cue(draft.start, draft.end, speaker, lines, direction))
    return cues
