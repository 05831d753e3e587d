# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""vLLM's transcription answers and events, with what this package adds."""

from typing import Literal

from pydantic import RootModel

from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from ...transcription.protocol import (
    TranscriptionResponse,
    TranscriptionResponseDiarized,
    TranscriptionResponseStreamChoice,
    TranscriptionResponseVariant,
    TranscriptionResponseVerbose,
    TranscriptionSegment,
    TranscriptionStreamResponse,
    TranscriptionTextDeltaEvent,
    TranscriptionTextDoneEvent,
    TranscriptionUsageAudio,
    TranscriptionUsageTokens,
)
from ..formats.protocol import (
    DiarizedSegment,
    DiarizedTranscript,
    OnChannel,
    SpeakerWord,
    TranscriptOutcome,
    WithLogprobs,
    optional,
)


class VerboseSegment(OnChannel, TranscriptionSegment):
    speaker: str | None


class TextResponse(TranscriptOutcome, TranscriptionResponse):
    pass


class VerboseResponse(TranscriptOutcome, TranscriptionResponseVerbose):  # type: ignore[misc]
    segments: list[VerboseSegment] | None = None  # type: ignore[assignment]
    words: list[SpeakerWord] | None = None  # type: ignore[assignment]
    usage: TranscriptionUsageAudio


class DiarizedResponse(DiarizedTranscript, TranscriptionResponseDiarized):  # type: ignore[misc]
    pass


class TokenUsage(TranscriptionUsageTokens):
    """In OpenAI's names, and in those of vLLM's chunks."""

    prompt_tokens: int
    completion_tokens: int


class _Event(OpenAIBaseModel):
    usage: TokenUsage | None = optional("With `stream_continuous_usage_stats`.")
    duration: float | None = optional(
        "In the first event, about how long the recording is."
    )


class SegmentEvent(_Event, DiarizedSegment):
    pass


class DiarizedDeltaEvent(_Event, WithLogprobs, TranscriptionTextDeltaEvent):
    pass


class DoneEvent(TranscriptOutcome, TranscriptionTextDoneEvent):
    usage: TokenUsage
    duration: float | None = optional("How long the recording is.")
    language: str | None = optional("That of the request, or the detected one.")
    subtitles: str | None = optional("The file, in a stream of `srt` or `vtt`.")


class _Chunk(OpenAIBaseModel):
    """Makes an event of a `json` or `text` stream one of vLLM's chunks as well."""

    id: str
    object: Literal["transcription.chunk"] = "transcription.chunk"
    created: int
    model: str | None
    choices: list[TranscriptionResponseStreamChoice]


class DeltaChunk(_Event, WithLogprobs, _Chunk):
    type: Literal["transcript.text.delta"] = "transcript.text.delta"
    delta: str


class DoneChunk(_Chunk, DoneEvent):
    pass


SegmentResponse = TextResponse | VerboseResponse | DiarizedResponse
_AnyEvent = DeltaChunk | DoneChunk | DiarizedDeltaEvent | SegmentEvent | DoneEvent


class TranscriptionBody(RootModel[SegmentResponse | TranscriptionResponseVariant]):
    """Any JSON answer of the route, for its documentation."""


class TranscriptionEvent(RootModel[_AnyEvent | TranscriptionStreamResponse]):
    """Any event of the route's streams, for its documentation."""
