# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A finished transcript in each response format."""

import zlib
from statistics import fmean
from typing import Any

from fastapi.responses import JSONResponse, Response

from ...transcription.protocol import TranscriptionRequest
from ..formats.diarized import diarized_segment as diarized_segment
from ..formats.diarized import outcome, to_diarized, usage
from ..formats.paragraphs import to_paragraphs
from ..formats.subtitles import to_srt, to_vtt
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment
from .protocol import (
    DiarizedResponse,
    SegmentResponse,
    TextResponse,
    VerboseResponse,
    VerboseSegment,
)
from .request import get_cue_style, wants_paragraphs

# The formats whose HTTP body is the answer's `text` alone.
PLAIN_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


def _verbose_segment(
    index: int, segment: Segment, temperature: float
) -> VerboseSegment:
    encoded = segment.text.encode()
    return VerboseSegment(
        id=index,
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=segment.speaker,
        channel=segment.channel,
        temperature=temperature,
        compression_ratio=len(encoded) / len(zlib.compress(encoded)),
        avg_logprob=fmean([token.logprob for token in segment.tokens] or [0]),
        # OpenAI's clients require these, and only Whisper has them.
        seek=0,
        tokens=[],
        no_speech_prob=0.0,
    )


def outcome_fields(
    request: TranscriptionRequest, result: TranscriptionResult
) -> dict[str, Any]:
    """What a whole answer and a stream's last event have in common."""
    has_words = "word" in request.timestamp_granularities
    return outcome(result, has_words, bool(request.include))


def subtitles(request: TranscriptionRequest, result: TranscriptionResult) -> str | None:
    write = {"srt": to_srt, "vtt": to_vtt}.get(request.response_format)
    return (
        write(result.segments, get_cue_style(request, result.language))
        if write
        else None
    )


def create_full_response(
    request: TranscriptionRequest, result: TranscriptionResult
) -> SegmentResponse:
    """Subtitles come in the answer's `text`."""
    segments = result.segments
    if request.response_format == "diarized_json":
        has_words = "word" in request.timestamp_granularities
        transcript = to_diarized(result, has_words, bool(request.include))
        return DiarizedResponse(**dict(transcript))
    fields = outcome_fields(request, result)
    fields["usage"] = usage(result).model_dump()
    match request.response_format:
        case "verbose_json":
            if set(request.timestamp_granularities) != {"word"}:
                fields["segments"] = [
                    _verbose_segment(*s, request.temperature)
                    for s in enumerate(segments)
                ]
            language = result.language or "auto"
            return VerboseResponse(
                duration=result.duration, language=language, **fields
            )
        case "text" if wants_paragraphs(request):
            fields["text"] = to_paragraphs(
                segments, get_cue_style(request, result.language)
            )
        case "srt" | "vtt":
            fields["text"] = subtitles(request, result)
    return TextResponse(**fields)


def create_http_response(
    request: TranscriptionRequest, result: TranscriptionResult
) -> Response:
    answer = create_full_response(request, result)
    headers: dict[str, str] = {"x-finish-reason": answer.finish_reason}
    if codes := dict.fromkeys(warning.code for warning in answer.warnings):
        headers["x-transcription-warnings"] = ", ".join(codes)
    if media_type := PLAIN_MEDIA_TYPES.get(request.response_format):
        return Response(answer.text, headers=headers, media_type=media_type)
    return JSONResponse(answer.model_dump(), headers=headers)
