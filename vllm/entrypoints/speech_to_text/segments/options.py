# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What can be asked of a transcription.

Each option is declared here once, with its bounds and its help. The form field, the
flag of `vllm transcribe` and the Python argument are all made from that.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from vllm.exceptions import VLLMValidationError

from .transcript.words import CONTROL_CHARACTER

MIN_WINDOW_S = 5
MIN_LINE_WIDTH = 8
MAX_NAME_CHARACTERS = 64
# About five hours of a saved transcript with its words.
MAX_PREDICTION_CHARACTERS = 8_000_000
_MAX_KNOWN_SPEAKERS = 100


def _join(words: str | list[str] | None) -> str | None:
    return ", ".join(filter(None, words)) or None if isinstance(words, list) else words


# Given as one string or as a list, and one string after validation.
if TYPE_CHECKING:
    Hotwords = str | None
else:
    Hotwords = Annotated[str | list[str] | None, AfterValidator(_join)]


def refusal(error: ValidationError, name: str | None = None) -> VLLMValidationError:
    """The first of pydantic's findings, as one sentence that names its option."""
    first = error.errors()[0]
    name = name or str(first["loc"][0])
    finding = first["msg"].removeprefix("Value error, ")
    _, is_rule, rule = finding.partition(" should ")
    message = f"{name} must {rule}." if is_rule else f"{name}: {finding}."
    return VLLMValidationError(message, parameter=name)


class RecordingOptions(BaseModel):
    """The options of a transcription that vLLM's request does not have by itself."""

    start: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="Transcribe from this second of the recording.",
    )
    end: float | None = Field(
        default=None, description="Transcribe up to this second of the recording."
    )
    window_seconds: float | None = Field(
        default=None,
        ge=MIN_WINDOW_S,
        allow_inf_nan=False,
        description="Cut the recording into windows of up to this length, which are "
        "decoded at the same time.",
    )
    max_speakers: int | None = Field(
        default=None,
        ge=1,
        le=100,
        description="The most speakers that the transcript may have.",
    )
    multichannel: bool = Field(
        default=False, description="Transcribe each channel alone."
    )
    audio_track: int | None = Field(
        default=None,
        ge=0,
        description="Which audio track to transcribe, counted from 0.",
    )
    prediction: str | None = Field(
        default=None,
        max_length=MAX_PREDICTION_CHARACTERS,
        description="An earlier transcript, as text, subtitles or `diarized_json`. "
        "It makes decoding faster, and does not change the answer.",
    )

    @field_validator("end")
    @classmethod
    def _follows_start(cls, end: float | None, info: ValidationInfo) -> float | None:
        if end is not None and not end > (info.data.get("start") or 0):
            raise ValueError("Input should be after start")
        return end


class StyleOptions(BaseModel):
    """How a transcript is written as subtitles or as text."""

    max_line_width: int | None = Field(
        default=None,
        description="Columns in a line of subtitles: 42 if not set. With 0, each "
        "segment is one cue.",
    )
    max_line_count: int | None = Field(
        default=None, ge=1, description="Lines in a cue of subtitles: 2 if not set."
    )
    speaker_labels: bool | None = Field(
        default=None, description="Whether text and subtitles name the speakers."
    )

    @field_validator("max_line_width")
    @classmethod
    def _holds_a_word(cls, width: int | None) -> int | None:
        if width and width < MIN_LINE_WIDTH:
            raise ValueError(f"Input should be 0, or at least {MIN_LINE_WIDTH}")
        return width


class PlainOptions(RecordingOptions):
    """All options that are a number, a text or a switch, and so can be a flag."""

    prompt: str = Field(
        default="", description="A topic, or other text that helps the model."
    )
    hotwords: Hotwords = Field(
        default=None, description="Names and terms to expect, with commas between them."
    )
    language: str | None = Field(
        default=None, description="The language that is spoken, such as ja."
    )
    max_completion_tokens: int | None = Field(
        default=None, ge=1, description="The most tokens that the transcript may have."
    )
    logprobs: bool = Field(default=False, description="Give each word a probability.")


def check_speaker_names(names: Collection[str]) -> None:
    if len(names) > _MAX_KNOWN_SPEAKERS:
        rule = f"takes up to {_MAX_KNOWN_SPEAKERS} names"
    elif not all(0 < len(name) <= MAX_NAME_CHARACTERS for name in names):
        rule = f"must each have 1 to {MAX_NAME_CHARACTERS} characters"
    elif any(map(CONTROL_CHARACTER.search, names)):
        rule = "must be free of control characters"
    else:
        return
    name = "known_speaker_names"
    raise VLLMValidationError(f"{name} {rule}.", parameter=name)
