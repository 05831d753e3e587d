# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The released way to `formats` and `events`, from a single pass."""

from vllm.model_executor.models.interfaces_segments import Segment

from ..transcription.protocol import TranscriptionRequest, TranscriptionResponseVariant
from .events import EventWriter
from .formats import PLAIN_MEDIA_TYPES, create_full_response
from .passes.one_pass import TranscriptionPass
from .transcript import TextDelta
from .transcript.result import TranscriptionResult

__all__ = ["PLAIN_MEDIA_TYPES", "StreamEvents", "whole_answer"]


def _result(one_pass: TranscriptionPass, duration_s: float = 0) -> TranscriptionResult:
    return TranscriptionResult(
        duration=duration_s,
        segments=one_pass.transcript.segments,
        text_parts=[one_pass.transcript.text],
        finish_reason=one_pass.finish_reason,
        prompt_tokens=one_pass.prompt_tokens,
        completion_tokens=one_pass.completion_tokens,
    )


def whole_answer(
    request: TranscriptionRequest, decoding: TranscriptionPass, duration_s: float
) -> TranscriptionResponseVariant:
    return create_full_response(request, _result(decoding, duration_s))


class StreamEvents:
    def __init__(
        self, request: TranscriptionRequest, decoding: TranscriptionPass
    ) -> None:
        self._pass = decoding
        self._writer = EventWriter(request, decoding.request_id)

    def of(self, news: TextDelta | Segment) -> str | None:
        return self._writer.write(news, _result(self._pass))

    def done(self) -> str:
        return self._writer.write_done(_result(self._pass))
