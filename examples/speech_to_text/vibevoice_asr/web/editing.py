# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Edits and converts the transcript that the browser holds.

The browser keeps the only copy, so no edit depends on a process that may stop. That
copy is a saved transcript in which each segment has its own `words`.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)

Json = dict[str, Any]


def _segment_to_browser(segment: Segment) -> Json:
    # Without sound, the words are spread over the segment by their lengths.
    words = segment.words or estimate_word_times(segment, np.empty(0), 16000)
    return {
        "start": segment.start,
        "end": segment.end,
        "speaker": segment.speaker,
        "channel": segment.channel,
        "text": segment.text,
        "words": [asdict(word) for word in words],
    }


def to_browser(transcript: SavedTranscript) -> Json:
    return {
        "duration": transcript.duration,
        "segments": [_segment_to_browser(s) for s in transcript.segments],
        "known_speaker_names": transcript.known_speaker_names,
        "finish_reason": transcript.finish_reason,
        "warnings": [asdict(warning) for warning in transcript.warnings],
        "usage": {"seconds": transcript.transcribed_seconds},
        "recording": transcript.recording and transcript.recording.to_dict(),
    }


def from_browser(transcript: Json) -> SavedTranscript:
    segments = transcript["segments"]
    words = [
        segment | word | {"word": word["text"].strip()}
        for segment in segments
        for word in segment.get("words", ())
    ]
    text = " ".join(segment["text"] for segment in segments)
    return SavedTranscript.from_dict(transcript | {"words": words, "text": text})


def correct(segment: Json, text: str) -> list[Json]:
    """The segment with another text, or no segment if the text is blank."""
    edited = segment | {"text": " ".join(text.splitlines())}
    transcript = from_browser({"duration": segment["end"], "segments": [edited]})
    return to_browser(transcript)["segments"]


def rename(transcript: Json, speaker: str, name: str) -> Json:
    """Each segment's new speaker, and the names. The segments need no words."""
    renamed = from_browser(transcript).rename({speaker: name})
    return {
        "speakers": [segment.speaker for segment in renamed.segments],
        "known_speaker_names": renamed.known_speaker_names,
    }


def export(transcript: Json, format: str) -> str:
    return from_browser(transcript).format(format)
