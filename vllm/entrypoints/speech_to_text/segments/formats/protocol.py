# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The fields of a `diarized_json` answer, which is also the saved transcript.

They include OpenAI's fields, so that a transcript opens without importing the server.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field


def optional(description: str) -> Any:
    """A field that is left out of the answer when it does not apply."""
    return Field(default=None, exclude_if=lambda v: v is None, description=description)


class TranscriptionWarning(BaseModel):
    code: str
    message: str
    start: float | None = optional("Where in the recording it begins to apply.")
    end: float | None = optional("Where it stops applying.")


class OnChannel(BaseModel):
    channel: int | None = optional("With `multichannel`, counted from 0.")


class TranscriptionGap(OnChannel):
    start: float
    end: float | None = optional("Left out if it is not known how much is missing.")


class _OpenAIWord(BaseModel):
    end: float
    start: float
    word: str


class SpeakerWord(OnChannel, _OpenAIWord):
    speaker: str | None
    estimated: bool = Field(description="False if an aligner gave the times.")
    probability: float | None = optional("With `include[]=logprobs`.")


class TokenLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class WithLogprobs(BaseModel):
    logprobs: list[TokenLogprob] | None = optional("With `include[]=logprobs`.")


class _OpenAISegment(BaseModel):
    type: Literal["transcript.text.segment"] = "transcript.text.segment"
    id: str
    start: float
    end: float
    text: str
    speaker: str


class DiarizedSegment(OnChannel, _OpenAISegment):
    pass


class TranscriptOutcome(WithLogprobs):
    finish_reason: Literal["stop", "length", "repetition"] = Field(
        description="Only `stop` means that the model left nothing out."
    )
    warnings: list[TranscriptionWarning]
    gaps: list[TranscriptionGap] | None = optional(
        "The stretches that the text marks as not transcribed, if there are any."
    )
    words: list[SpeakerWord] | None = optional("If word timestamps are asked for.")
    word_timing: Literal["estimated", "aligned"] | None = optional(
        "Whether the words' times are all estimated, or some from an aligner."
    )


class DurationUsage(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: int


class _OpenAITranscript(BaseModel):
    task: Literal["transcribe"] = "transcribe"
    duration: float
    text: str
    segments: list[DiarizedSegment]
    usage: DurationUsage


class DiarizedTranscript(TranscriptOutcome, _OpenAITranscript):
    language: str | None = optional("That of the request, or the detected one.")
    known_speaker_names: list[str] | None = optional("Those of the request.")
    format_version: int | None = optional("With words, which make it a file to keep.")
