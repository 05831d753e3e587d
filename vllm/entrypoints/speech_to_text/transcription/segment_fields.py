# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The request fields that only models which write segments act on."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from starlette.datastructures import UploadFile

from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

# OpenAI's clients add `[]` to these names in a form. A batch line has them bare.
_LIST_FIELDS = (
    "include",
    "keywords",
    "known_speaker_names",
    "known_speaker_references",
    "languages",
    "timestamp_granularities",
)
_MAX_TEXT_FILE_BYTES = 8_000_000


def _join(words: str | list[str] | None) -> str | None:
    return ", ".join(filter(None, words)) or None if isinstance(words, list) else words


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _read_if_file(value: Any) -> Any:
    if not isinstance(value, UploadFile):
        return value
    if (value.size or 0) > _MAX_TEXT_FILE_BYTES:
        raise ValueError(f"the file must have at most {_MAX_TEXT_FILE_BYTES} bytes")
    data = value.file.read()
    return data.decode(json.detect_encoding(data), "replace")


# Given once, repeated or as a list, and one string after validation.
if TYPE_CHECKING:
    Hotwords = str | None
else:
    Hotwords = Annotated[str | list[str] | None, AfterValidator(_join)]


class SegmentRequestFields(OpenAIBaseModel):
    keywords: list[str] = Field(
        default=[], alias="keywords[]", description="Names and terms, as `hotwords`."
    )
    languages: list[str] = Field(
        default=[],
        alias="languages[]",
        description="The languages that may be spoken, as `language`.",
    )
    include: list[str] = Field(
        default=[],
        alias="include[]",
        description="`logprobs` adds those of the text's tokens.",
    )
    known_speaker_names: list[str] = Field(
        default=[],
        alias="known_speaker_names[]",
        description="A name for each of `known_speaker_references[]`.",
    )
    known_speaker_references: list[str] = Field(
        default=[],
        alias="known_speaker_references[]",
        description="Data URLs, each with 2 to 10 s of one speaker.",
    )
    window_seconds: float | None = Field(
        default=None,
        description="Decode in parallel windows of up to this length, even if the "
        "recording fits one pass.",
    )
    max_speakers: int | None = Field(
        default=None, description="The most speakers that the answer may have."
    )
    start: float | None = Field(
        default=None, description="Transcribe from this second of the recording."
    )
    end: float | None = Field(
        default=None, description="Transcribe up to this second of the recording."
    )
    prediction: Annotated[str | None, BeforeValidator(_read_if_file)] = Field(
        default=None,
        description="An earlier transcript, as text, subtitles or `diarized_json`. "
        "It makes decoding faster, and does not change the answer.",
    )
    background: bool = Field(
        default=False,
        description="Answer at once with a job, whose transcript is fetched later.",
    )
    multichannel: bool = Field(
        default=False, description="Transcribe each channel alone."
    )
    audio_track: int | None = Field(
        default=None, description="Which audio track to transcribe, counted from 0."
    )
    max_line_width: int | None = Field(
        default=None,
        description="Columns in a line of subtitles: 42 if not set. With 0, each "
        "segment is one cue.",
    )
    max_line_count: int | None = Field(
        default=None, description="Lines in a cue of subtitles: 2 if not set."
    )
    speaker_labels: bool | None = Field(
        default=None,
        description="Whether to name speakers. By default, only subtitles do.",
    )

    @model_validator(mode="before")
    @classmethod
    def accept_both_list_names(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        declared = {name: f"{name}[]" for name in _LIST_FIELDS}
        for other, name in (declared | {"hotwords[]": "hotwords"}).items():
            if other in data or name in data:
                data[name] = _as_list(data.get(name)) + _as_list(data.pop(other, None))
        return data
