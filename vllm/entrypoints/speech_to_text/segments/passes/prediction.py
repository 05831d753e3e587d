# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads the `prediction` of a transcription: text, subtitles or a saved transcript."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import regex as re

from vllm.exceptions import VLLMValidationError

from ..formats.subtitles import srt, webvtt
from ..saved import SavedTranscript
from ..transcript.gaps import without_gaps
from ..transcript.segment import Segment

_SUBTITLES = re.compile(r"WEBVTT\b|\d+\s+\d[\d:,.]+ --> ")


class Draft(NamedTuple):
    """What a recording's transcript is expected to be, on the recording's clock."""

    segments: Sequence[Segment]
    is_text: bool = False
    """Only the words count, because the model will not write such segments."""


def _text_between(start: float, end: float, text: str) -> Segment:
    return Segment(start, end, None, " ".join(without_gaps(text).split()))


def _read_cues(text: str) -> list[Segment]:
    if text.startswith("WEBVTT"):
        return [
            _text_between(cue.start_in_seconds, cue.end_in_seconds + 1, cue.text)
            for cue in webvtt.from_string(text).captions
        ]
    return [
        _text_between(cue.start.total_seconds(), cue.end.total_seconds(), cue.content)
        for cue in srt.parse(text)
    ]


def read_prediction(prediction: str) -> Draft:
    """What is neither a transcript in JSON nor subtitles counts as plain text."""
    text = prediction.removeprefix("\N{BYTE ORDER MARK}").strip()
    try:
        if text.startswith("{") and '"segments"' in text:
            answer = {"duration": 0, "segments": json.loads(text).get("segments")}
            segments = SavedTranscript.from_dict(answer).segments
            said = (replace(s, text=without_gaps(s.text)) for s in segments)
            return Draft([segment for segment in said if segment.text])
        if _SUBTITLES.match(text):
            cues = _read_cues("\n".join(text.splitlines()))
            return Draft([cue for cue in cues if cue.text], is_text=True)
    except (
        ValueError,
        OverflowError,
        RecursionError,
        srt.SRTParseError,
        webvtt.errors.MalformedFileError,
        webvtt.errors.MalformedCaptionError,
    ) as error:
        raise VLLMValidationError(
            f"prediction cannot be read: {str(error)[:200]}", parameter="prediction"
        ) from None
    return Draft([_text_between(0, math.inf, text)], is_text=True)
