# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The fields of a `diarized_json` answer, which is also the saved transcript."""

from typing import Any, Literal

from pydantic import Field

from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from ...transcription.protocol import (
    TranscriptionDiarizedSegment,
    TranscriptionResponseDiarized,
    TranscriptionWord,
)


def optional(description: str) -> Any:
    """A field that is left out of the answer when it does not apply."""
    return Field(default=None, exclude_if=lambda v: v is None, description=description)


class TranscriptionWarning(OpenAIBaseModel):
    code: str
    message: str
    start: float | None = optional("Where in the recording it begins to apply.")
    end: float | None = optional("Where it stops applying.")


class OnChannel(OpenAIBaseModel):
    channel: int | None = optional("With `multichannel`, counted from 0.")


class TranscriptionGap(OnChannel):
    start: float
    end: float | None = optional("Left out if it is not known how much is missing.")


class SpeakerWord(OnChannel, TranscriptionWord):
    speaker: str | None
    estimated: bool = Field(description="False if an aligner gave the times.")
    probability: float | None = optional("With `include[]=logprobs`.")


class TokenLogprob(OpenAIBaseModel):
    token: str
    logprob: float
    bytes: list[int]


class WithLogprobs(OpenAIBaseModel):
    logprobs: list[TokenLogprob] | None = optional("With `include[]=logprobs`.")


class DiarizedSegment(OnChannel, TranscriptionDiarizedSegment):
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


class DiarizedResponse(TranscriptOutcome, TranscriptionResponseDiarized):
    segments: list[DiarizedSegment]  # type: ignore[assignment]
    language: str | None = optional("That of the request, or the detected one.")
    known_speaker_names: list[str] | None = optional("Those of the request.")
    format_version: int | None = optional("With words, which make it a file to keep.")
