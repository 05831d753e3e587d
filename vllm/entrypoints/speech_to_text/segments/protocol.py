# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""vLLM's transcription answers and events, with what a segment model adds."""

from typing import Any, Literal

from pydantic import Field, RootModel

from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from ..transcription.protocol import (
    TranscriptionDiarizedSegment,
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
    TranscriptionWord,
)


def _optional(description: str) -> Any:
    """A field that is left out of the answer when it does not apply."""
    return Field(default=None, exclude_if=lambda v: v is None, description=description)


class TranscriptionWarning(OpenAIBaseModel):
    code: str
    message: str
    start: float | None = _optional("Where in the recording it begins to apply.")
    end: float | None = _optional("Where it stops applying.")


class _OnChannel(OpenAIBaseModel):
    channel: int | None = _optional("With `multichannel`, counted from 0.")


class SpeakerWord(_OnChannel, TranscriptionWord):
    speaker: str | None
    estimated: bool = Field(description="False if an aligner gave the times.")
    probability: float | None = _optional("With `include[]=logprobs`.")


class TokenLogprob(OpenAIBaseModel):
    token: str
    logprob: float
    bytes: list[int]


class _WithLogprobs(OpenAIBaseModel):
    logprobs: list[TokenLogprob] | None = _optional("With `include[]=logprobs`.")


class VerboseSegment(_OnChannel, TranscriptionSegment):
    speaker: str | None


class DiarizedSegment(_OnChannel, TranscriptionDiarizedSegment):
    pass


class TranscriptOutcome(_WithLogprobs):
    finish_reason: Literal["stop", "length", "repetition"] = Field(
        description="Only `stop` means that the model left nothing out."
    )
    warnings: list[TranscriptionWarning]
    words: list[SpeakerWord] | None = _optional("If word timestamps are asked for.")
    word_timing: Literal["estimated", "aligned"] | None = _optional(
        "Whether the words' times are all estimated, or some from an aligner."
    )


class TextResponse(TranscriptOutcome, TranscriptionResponse):
    pass


class VerboseResponse(TranscriptOutcome, TranscriptionResponseVerbose):  # type: ignore[misc]
    segments: list[VerboseSegment] | None = None  # type: ignore[assignment]
    words: list[SpeakerWord] | None = None  # type: ignore[assignment]
    usage: TranscriptionUsageAudio


class DiarizedResponse(TranscriptOutcome, TranscriptionResponseDiarized):
    segments: list[DiarizedSegment]  # type: ignore[assignment]
    known_speaker_names: list[str] | None = _optional("Those of the request.")
    format_version: int | None = _optional("With words, which make it a file to keep.")


class TokenUsage(TranscriptionUsageTokens):
    """In OpenAI's names, and in those of vLLM's chunks."""

    prompt_tokens: int
    completion_tokens: int


class _Event(OpenAIBaseModel):
    usage: TokenUsage | None = _optional("With `stream_continuous_usage_stats`.")
    duration: float | None = _optional(
        "In the first event, about how long the recording is."
    )


class SegmentEvent(_Event, DiarizedSegment):
    pass


class DiarizedDeltaEvent(_Event, _WithLogprobs, TranscriptionTextDeltaEvent):
    pass


class DoneEvent(TranscriptOutcome, TranscriptionTextDoneEvent):
    usage: TokenUsage
    duration: float | None = _optional("How long the recording is.")
    subtitles: str | None = _optional("The file, in a stream of `srt` or `vtt`.")


class _Chunk(OpenAIBaseModel):
    """Makes an event of a `json` or `text` stream one of vLLM's chunks as well."""

    id: str
    object: Literal["transcription.chunk"] = "transcription.chunk"
    created: int
    model: str | None
    choices: list[TranscriptionResponseStreamChoice]


class DeltaChunk(_Event, _WithLogprobs, _Chunk):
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
