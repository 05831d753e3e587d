# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the browser is shown of a transcript."""

from bisect import bisect_left, bisect_right
from dataclasses import asdict, replace
from itertools import accumulate
from typing import Any

from vllm.entrypoints.speech_to_text.segments.names import get_names
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.even_times import (
    even_word_times,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TimedWord,
)

Json = dict[str, Any]

ACCEPTED = "accepted"
"""The field of a doubtful word that the user has found to be right."""

# A word is doubtful if the model gave it a lower probability than this.
_DOUBTFUL = 0.7


def with_words(transcript: SavedTranscript) -> SavedTranscript:
    """If a file has no word times, the words are spread by their lengths."""
    segments = [
        replace(segment, words=segment.words or even_word_times(segment))
        for segment in transcript.segments
    ]
    return replace(transcript, segments=segments)


def find_speaker(transcript: SavedTranscript, label: str) -> str:
    """The speaker who is shown by this label, or else the label as a new name."""
    numbers = set(transcript.speakers) - set(get_names(transcript))
    labels = {f"Speaker {number}": number for number in numbers}
    return labels.get(label.strip(), label.strip())


def _show_word(word: TimedWord) -> Json:
    shown: Json = {"text": word.text, "start": word.start, "end": word.end}
    is_doubtful = word.probability is not None and word.probability < _DOUBTFUL
    if is_doubtful and not word.own_fields.get(ACCEPTED):
        shown["doubt"] = word.probability
    return shown


def _show_segment(segment: Segment) -> Json:
    fields = ("start", "end", "speaker", "channel", "text", "is_gap")
    words = [] if segment.is_gap else list(map(_show_word, segment.words))
    return {name: getattr(segment, name) for name in fields} | {"words": words}


def show(transcript: SavedTranscript) -> Json:
    return {
        "duration": transcript.duration,
        "segments": list(map(_show_segment, with_words(transcript).segments)),
        "known_speaker_names": transcript.known_speaker_names,
        "warnings": list(map(asdict, transcript.warnings)),
        "is_incomplete": bool(transcript.gaps) or transcript.finish_reason != "stop",
    }


def show_matches(
    transcript: SavedTranscript, phrase: str, match_case: bool
) -> list[list[tuple[int, int]]]:
    """For each match, its words, as the index of a segment and an index in that."""
    segments = with_words(transcript).segments

    def words_at(segment: int, start: int, stop: int) -> list[tuple[int, int]]:
        ends = list(accumulate(len(word.text) for word in segments[segment].words))
        words = range(bisect_right(ends, start), bisect_left(ends, stop) + 1)
        return [(segment, word) for word in words]

    return [
        [word for span in match.spans for word in words_at(*span)]
        for match in transcript.find(phrase, match_case)
    ]
