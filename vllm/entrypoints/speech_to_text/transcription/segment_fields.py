# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The request fields that only a model with an adapter acts on."""

import json
from typing import Any

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from starlette.datastructures import UploadFile

from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from ..segments.options import (
    MAX_PREDICTION_CHARACTERS,
    RecordingOptions,
    StyleOptions,
    refusal,
)
from ..segments.options import Hotwords as Hotwords

# OpenAI's clients add `[]` to these names in a form. A batch line has them bare.
_LIST_FIELDS = (
    "include",
    "keywords",
    "known_speaker_names",
    "known_speaker_references",
    "languages",
    "timestamp_granularities",
)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


class SegmentRequestFields(OpenAIBaseModel, RecordingOptions, StyleOptions):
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
    background: bool = Field(
        default=False,
        description="Answer at once with a job, whose transcript is fetched later.",
    )

    @field_validator("prediction", mode="before")
    @classmethod
    def read_if_file(cls, value: Any) -> Any:
        if not isinstance(value, UploadFile):
            return value
        if (value.size or 0) > (most := MAX_PREDICTION_CHARACTERS):
            raise ValueError(f"the file must have at most {most} bytes")
        data = value.file.read()
        return data.decode(json.detect_encoding(data), "replace")

    @field_validator(
        *RecordingOptions.model_fields, *StyleOptions.model_fields, mode="wrap"
    )
    @classmethod
    def refuse_in_a_sentence(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise refusal(error, info.field_name) from None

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
