# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A finished transcript in each response format."""

import math
import zlib
from dataclasses import asdict
from typing import Any

from fastapi.responses import JSONResponse, Response

from vllm.model_executor.models.interfaces_segments import Segment

from ..transcription.protocol import TranscriptionRequest, TranscriptionUsageAudio
from .options import get_cue_style, get_language
from .protocol import (
    DiarizedResponse,
    DiarizedSegment,
    SegmentResponse,
    SpeakerWord,
    TextResponse,
    TranscriptionWarning,
    VerboseResponse,
    VerboseSegment,
)
from .subtitles import to_srt, to_vtt
from .transcript.result import TranscriptionResult

# The formats whose HTTP body is the answer's `text` alone.
PLAIN_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


def diarized_segment(index: int, segment: Segment) -> DiarizedSegment:
    return DiarizedSegment(
        id=f"seg_{index}",
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=segment.speaker or "",
        channel=segment.channel,
    )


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
        # OpenAI's clients require these, and only Whisper has them.
        seek=0,
        tokens=[],
        avg_logprob=0.0,
        no_speech_prob=0.0,
    )


def outcome_fields(
    request: TranscriptionRequest, result: TranscriptionResult
) -> dict[str, Any]:
    """What a whole answer and a stream's last event have in common."""
    fields: dict[str, Any] = {
        "text": result.text,
        "finish_reason": result.finish_reason,
        "warnings": [TranscriptionWarning(**asdict(w)) for w in result.warnings],
    }
    if "word" in request.timestamp_granularities:
        fields["words"] = words = [
            SpeakerWord(
                word=word.text.strip(),
                start=round(word.start, 3),
                end=round(word.end, 3),
                speaker=segment.speaker,
                channel=segment.channel,
                estimated=word.estimated,
            )
            for segment in result.segments
            for word in segment.words
        ]
        estimated = all(word.estimated for word in words)
        fields["word_timing"] = "estimated" if estimated else "aligned"
    return fields


def subtitles(request: TranscriptionRequest, result: TranscriptionResult) -> str | None:
    write = {"srt": to_srt, "vtt": to_vtt}.get(request.response_format)
    return write(result.segments, get_cue_style(request)) if write else None


def create_full_response(
    request: TranscriptionRequest, result: TranscriptionResult
) -> SegmentResponse:
    """Subtitles come in the answer's `text`."""
    segments = result.segments
    fields = outcome_fields(request, result)
    fields["usage"] = TranscriptionUsageAudio(seconds=math.ceil(result.duration))
    match request.response_format:
        case "diarized_json":
            fields["segments"] = [diarized_segment(*s) for s in enumerate(segments)]
            return DiarizedResponse(duration=result.duration, **fields)
        case "verbose_json":
            if set(request.timestamp_granularities) != {"word"}:
                fields["segments"] = [
                    _verbose_segment(*s, request.temperature)
                    for s in enumerate(segments)
                ]
            language = get_language(request) or "auto"
            return VerboseResponse(
                duration=result.duration, language=language, **fields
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
