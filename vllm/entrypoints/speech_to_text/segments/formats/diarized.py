# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as `diarized_json`, and the parts that other answers share with it."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..transcript.gaps import has_end
from ..transcript.result import TranscriptionResult
from ..transcript.segment import ScoredToken, Segment
from .protocol import (
    DiarizedSegment,
    DiarizedTranscript,
    DurationUsage,
    SpeakerWord,
    TokenLogprob,
    TranscriptionGap,
    TranscriptionWarning,
)

FORMAT_VERSION = 1


def diarized_segment(index: int, segment: Segment) -> DiarizedSegment:
    return DiarizedSegment(
        id=f"seg_{index}",
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=segment.speaker or "",
        channel=segment.channel,
    )


def logprobs(tokens: Sequence[ScoredToken]) -> list[TokenLogprob]:
    return [
        TokenLogprob(token=t.text, logprob=t.logprob, bytes=list(t.text.encode()))
        for t in tokens
    ]


def usage(result: TranscriptionResult) -> DurationUsage:
    if (seconds := result.transcribed_seconds) is None:
        seconds = result.duration
    # Rounded first, as the difference of two times may be a little over a whole number.
    return DurationUsage(seconds=math.ceil(round(seconds, 6)))


def gaps(result: TranscriptionResult) -> list[TranscriptionGap]:
    return [
        TranscriptionGap(
            start=gap.start, end=gap.end if has_end(gap) else None, channel=gap.channel
        )
        for gap in result.gaps
    ]


def outcome(
    result: TranscriptionResult, has_words: bool, has_logprobs: bool
) -> dict[str, Any]:
    """The fields of `TranscriptOutcome`, and the text."""
    fields: dict[str, Any] = {
        "text": result.text,
        "finish_reason": result.finish_reason,
        "warnings": [TranscriptionWarning(**asdict(w)) for w in result.warnings],
        "gaps": gaps(result) or None,
        "logprobs": logprobs(result.tokens) if has_logprobs else None,
    }
    if has_words:
        fields["words"] = words = [
            SpeakerWord(
                word=word.text.strip(),
                start=round(word.start, 3),
                end=round(word.end, 3),
                speaker=segment.speaker,
                channel=segment.channel,
                estimated=word.estimated,
                probability=word.probability,
            )
            for segment in result.segments
            for word in segment.words
        ]
        estimated = all(word.estimated for word in words)
        fields["word_timing"] = "estimated" if estimated else "aligned"
    return fields


def to_diarized(
    result: TranscriptionResult, has_words: bool, has_logprobs: bool
) -> DiarizedTranscript:
    return DiarizedTranscript(
        duration=result.duration,
        segments=[diarized_segment(*s) for s in enumerate(result.segments)],
        usage=usage(result),
        known_speaker_names=result.known_speaker_names or None,
        language=result.language,
        format_version=FORMAT_VERSION if has_words else None,
        **outcome(result, has_words, has_logprobs),
    )
