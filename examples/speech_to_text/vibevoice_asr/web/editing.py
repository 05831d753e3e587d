# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Edits and converts the transcript that the browser holds.

The browser keeps the only copy, so no edit depends on a process that may stop. That
copy is a saved transcript in which each segment has its own `words`.
"""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from vllm.entrypoints.speech_to_text.segments.formats.diarized import gaps
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)

Json = dict[str, Any]

_WORD_FIELDS = ("text", "start", "end", "estimated", "probability")
_SEGMENT_FIELDS = ("start", "end", "speaker", "channel", "text")


def _pack(own_fields: Json) -> Json:
    """A user's own fields travel as text, as JavaScript rounds large numbers."""
    return {"own_fields": json.dumps(own_fields)} if own_fields else {}


def unpack(part: Json, *without: str) -> Json:
    """A part as a file has it, `without` the fields that only the browser needs."""
    fields = {name: part[name] for name in part.keys() - {"own_fields", *without}}
    return fields | json.loads(part.get("own_fields", "{}"))


def _pick(part: Any, names: tuple[str, ...]) -> Json:
    return {name: getattr(part, name) for name in names} | _pack(part.own_fields)


def _segment_to_browser(segment: Segment) -> Json:
    # Without sound, the words are spread over the segment by their lengths.
    words = segment.words or estimate_word_times(segment, np.empty(0), 16000)
    return _pick(segment, (*_SEGMENT_FIELDS, "is_gap")) | {
        "words": [_pick(word, _WORD_FIELDS) for word in words]
    }


def _outcome(transcript: SavedTranscript) -> Json:
    return {
        "finish_reason": transcript.finish_reason,
        "warnings": [asdict(warning) for warning in transcript.warnings],
        "gaps": [gap.model_dump() for gap in gaps(transcript)],
    }


def to_browser(transcript: SavedTranscript) -> Json:
    return _pick(transcript, ("duration", "language", "known_speaker_names")) | {
        "segments": [_segment_to_browser(s) for s in transcript.segments],
        "usage": {"seconds": transcript.transcribed_seconds},
        "recording": transcript.recording and transcript.recording.to_dict(),
        **_outcome(transcript),
    }


def from_browser(transcript: Json) -> SavedTranscript:
    segments = [unpack(s, "words", "is_gap") for s in transcript["segments"]]
    words = [
        unpack(word, "text")
        | {name: segment.get(name) for name in ("speaker", "channel")}
        | {"word": word["text"].strip()}
        for segment in transcript["segments"]
        for word in segment.get("words", ())
    ]
    text = " ".join(segment["text"] for segment in segments)
    rebuilt = {"segments": segments, "words": words, "text": text}
    return SavedTranscript.from_dict(unpack(transcript) | rebuilt)


def correct(segment: Json, text: str) -> list[Json]:
    """The segment with another text, or no segment if the text is blank."""
    edited = segment | {"text": " ".join(text.splitlines())}
    transcript = from_browser({"duration": segment["end"], "segments": [edited]})
    return to_browser(transcript)["segments"]


def review(transcript: Json) -> Json:
    """What is still missing once a gap has been edited. The segments need no words."""
    return _outcome(from_browser(transcript))


def rename(transcript: Json, speaker: str, name: str) -> Json:
    """Each segment's new speaker, and the names. The segments need no words."""
    renamed = from_browser(transcript).rename({speaker: name})
    return {
        "speakers": [segment.speaker for segment in renamed.segments],
        "known_speaker_names": renamed.known_speaker_names,
    }


def export(transcript: Json, format: str) -> str:
    return from_browser(transcript).format(format)
