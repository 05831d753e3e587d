# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A running transcript as server-sent events."""

import json
import time
from typing import Any

from pydantic import BaseModel

from vllm.entrypoints.generate.base.protocol import DeltaMessage

from ...transcription.protocol import (
    TranscriptionRequest,
    TranscriptionResponseStreamChoice,
)
from ..formats.diarized import diarized_segment, logprobs
from ..transcript.result import TranscriptionResult
from ..transcript.segment import Segment, TextDelta
from .protocol import (
    DeltaChunk,
    DiarizedDeltaEvent,
    DoneChunk,
    DoneEvent,
    SegmentEvent,
    TokenUsage,
)
from .responses import outcome_fields, subtitles


def _serialize(event: BaseModel) -> str:
    fields = event.model_dump()
    if choices := getattr(event, "choices", None):
        fields["choices"] = [c.model_dump(exclude_unset=True) for c in choices]
    # In ASCII, as some clients also split lines at Unicode's separators.
    return f"data: {json.dumps(fields)}\n\n"


class EventWriter:
    """OpenAI's events. Those of a `json` or `text` stream are also vLLM's chunks."""

    def __init__(
        self,
        request: TranscriptionRequest,
        request_id: str,
        duration: float | None = None,
    ) -> None:
        """`duration` goes into the first event."""
        self._duration = duration
        self._request = request
        self._request_id = request_id
        self._is_diarized = request.response_format not in ("json", "text")
        self._created = int(time.time())
        self._segment_count = 0

    def _usage(self, result: TranscriptionResult) -> TokenUsage:
        prompt, answer = result.prompt_tokens, result.completion_tokens
        return TokenUsage(
            input_tokens=prompt,
            output_tokens=answer,
            prompt_tokens=prompt,
            completion_tokens=answer,
            total_tokens=prompt + answer,
        )

    def _chunk_fields(self, text: str, finish_reason: str | None) -> dict[str, Any]:
        choice = TranscriptionResponseStreamChoice(
            delta=DeltaMessage(content=text), finish_reason=finish_reason
        )
        return {
            "id": self._request_id,
            "created": self._created,
            "model": self._request.model,
            "choices": [choice],
        }

    def write(
        self, event: TextDelta | Segment, result: TranscriptionResult
    ) -> str | None:
        if isinstance(event, Segment) and not self._is_diarized:
            return None
        fields: dict[str, Any] = {"duration": self._duration}
        self._duration = None
        if self._request.stream_continuous_usage_stats:
            fields["usage"] = self._usage(result)
        if isinstance(event, Segment):
            segment = diarized_segment(self._segment_count, event)
            self._segment_count += 1
            return _serialize(SegmentEvent(**segment.model_dump(), **fields))
        fields["delta"] = event.text
        if self._request.include:
            fields["logprobs"] = logprobs(event.tokens)
        if self._is_diarized:
            id = f"seg_{event.segment_index}"
            return _serialize(DiarizedDeltaEvent(segment_id=id, **fields))
        return _serialize(DeltaChunk(**fields, **self._chunk_fields(event.text, None)))

    def write_done(self, result: TranscriptionResult) -> str:
        fields = outcome_fields(self._request, result)
        fields |= {"usage": self._usage(result), "duration": result.duration}
        if self._is_diarized:
            fields["language"] = result.language
            fields["subtitles"] = subtitles(self._request, result)
            return _serialize(DoneEvent(**fields))
        chunk = self._chunk_fields("", result.finish_reason)
        return _serialize(DoneChunk(**fields, **chunk))
