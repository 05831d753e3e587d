# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A finished transcript in each response format, and a running one as events."""

import json
import math
import time
import zlib
from typing import Any

from vllm.model_executor.models.interfaces_segments import Segment

from ..transcription.protocol import (
    TranscriptionDiarizedSegment,
    TranscriptionRequest,
    TranscriptionResponse,
    TranscriptionResponseDiarized,
    TranscriptionResponseVariant,
    TranscriptionResponseVerbose,
    TranscriptionSegment,
    TranscriptionUsageAudio,
)
from .decoding import Decoding
from .subtitles import to_srt, to_vtt
from .transcript import TextDelta

# The formats whose HTTP body is the answer's `text` alone.
PLAIN_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


def _diarized(index: int, segment: Segment) -> TranscriptionDiarizedSegment:
    return TranscriptionDiarizedSegment(
        id=f"seg_{index}",
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=segment.speaker or "",
    )


def _verbose(index: int, segment: Segment, temperature: float) -> TranscriptionSegment:
    encoded = segment.text.encode()
    return TranscriptionSegment(
        id=index,
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=segment.speaker,
        temperature=temperature,
        compression_ratio=len(encoded) / len(zlib.compress(encoded)),
        # OpenAI's clients require these, and only Whisper has them.
        seek=0,
        tokens=[],
        avg_logprob=0.0,
        no_speech_prob=0.0,
    )


def whole_answer(
    request: TranscriptionRequest, decoding: Decoding, duration_s: float
) -> TranscriptionResponseVariant:
    segments = decoding.transcript.segments
    fields: dict[str, Any] = {
        "text": decoding.transcript.text,
        "finish_reason": decoding.finish_reason,
        "usage": TranscriptionUsageAudio(seconds=math.ceil(duration_s)),
    }
    match request.response_format:
        case "diarized_json":
            return TranscriptionResponseDiarized(
                duration=duration_s,
                segments=[_diarized(i, s) for i, s in enumerate(segments)],
                **fields,
            )
        case "verbose_json":
            return TranscriptionResponseVerbose(
                duration=duration_s,
                language=request.language or "auto",
                segments=[
                    _verbose(i, s, request.temperature) for i, s in enumerate(segments)
                ],
                **fields,
            )
        case "srt":
            fields["text"] = to_srt(segments)
        case "vtt":
            fields["text"] = to_vtt(segments)
    return TranscriptionResponse(**fields)


class StreamEvents:
    """OpenAI's events. Those of a plain stream are also vLLM's chunks."""

    def __init__(self, request: TranscriptionRequest, decoding: Decoding) -> None:
        self._decoding = decoding
        self._diarized = request.response_format == "diarized_json"
        self._continuous_usage = request.stream_continuous_usage_stats
        self._closed = 0
        self._chunk = {
            "id": decoding.request_id,
            "object": "transcription.chunk",
            "created": int(time.time()),
            "model": request.model,
        }

    def _usage(self) -> dict[str, str | int]:
        prompt, answer = self._decoding.prompt_tokens, self._decoding.completion_tokens
        return {
            "type": "tokens",
            "input_tokens": prompt,
            "output_tokens": answer,
            "prompt_tokens": prompt,
            "completion_tokens": answer,
            "total_tokens": prompt + answer,
        }

    def _render(self, event: dict[str, Any]) -> str:
        if not self._diarized:
            choice = {
                "delta": {"content": event.get("delta", "")},
                "finish_reason": event.get("finish_reason"),
            }
            event = {**event, **self._chunk, "choices": [choice]}
        if self._continuous_usage:
            event["usage"] = self._usage()
        # In ASCII, as some clients also split lines at Unicode's separators.
        return f"data: {json.dumps(event)}\n\n"

    def of(self, news: TextDelta | Segment) -> str | None:
        if isinstance(news, TextDelta):
            event = {"type": "transcript.text.delta", "delta": news.text}
            if self._diarized:
                event["segment_id"] = f"seg_{news.segment_index}"
            return self._render(event)
        if not self._diarized:
            return None
        self._closed += 1
        return self._render(_diarized(self._closed - 1, news).model_dump())

    def done(self) -> str:
        return self._render(
            {
                "type": "transcript.text.done",
                "text": self._decoding.transcript.text,
                "finish_reason": self._decoding.finish_reason,
                "usage": self._usage(),
            }
        )
