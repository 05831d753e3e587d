# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a transcription request into what is stored, and that into an answer."""

import json
from contextlib import suppress
from typing import Any, BinaryIO

import regex as re
from fastapi import Response, UploadFile

from vllm.exceptions import VLLMValidationError

from ..segments.options import StyleOptions
from ..segments.saved import SavedTranscript
from ..segments.server.request import (
    get_language,
    get_metadata_fields,
    warn_of_unused_fields,
)
from ..segments.server.responses import create_http_response
from ..segments.transcript.result import TranscriptionResult
from ..segments.transcript.words import CONTROL_CHARACTER
from ..transcription.protocol import TranscriptionRequest
from .progress import partial_transcript
from .protocol import ContentQuery, Job

# The fields that an answer repeats or follows, and a query cannot change.
_FIXED_FIELDS = {"language", "languages", "include", "temperature"}
# A partial answer needs these too. A whole transcript tells them by itself.
_FIXED_FIELDS |= {"start", "known_speaker_names"}
# OpenAI's limits on metadata.
_MAX_PAIRS, _MAX_KEY_CHARACTERS, _MAX_VALUE_CHARACTERS = 16, 64, 512
# JSON may spend 12 bytes on one character.
_MAX_JSON_CHARACTERS = 13 * _MAX_PAIRS * (_MAX_KEY_CHARACTERS + _MAX_VALUE_CHARACTERS)
_MAX_FILENAME_CHARACTERS = 255


def for_every_format(request: TranscriptionRequest) -> TranscriptionRequest:
    """The same request, for an answer from which any other can be made."""
    return request.model_copy(
        update={
            "response_format": "diarized_json",
            "timestamp_granularities": ["word"],
            "background": False,
            **dict.fromkeys(StyleOptions.model_fields),
        }
    )


def _check_metadata(is_valid: object, rule: str) -> None:
    if not is_valid:
        raise VLLMValidationError(f"metadata must {rule}.", parameter="metadata")


def _read_pairs(text: Any) -> list[tuple[str, Any]]:
    pairs = None
    if isinstance(text, str):
        _check_metadata(len(text) <= _MAX_JSON_CHARACTERS, "be shorter")
        with suppress(ValueError, RecursionError):
            # Objects become tuples, so that a repeated key is seen.
            pairs = json.loads(text or "{}", object_pairs_hook=tuple)
    _check_metadata(isinstance(pairs, tuple), "be one JSON object, sent as text")
    return list(pairs or ())


def get_metadata(request: TranscriptionRequest) -> dict[str, str]:
    """The pairs of a JSON object in `metadata`, and of the fields `metadata[KEY]`."""
    pairs = []
    for name, value in get_metadata_fields(request).items():
        if name == "metadata":
            pairs += _read_pairs(value)
        else:
            key = name.removeprefix("metadata[").removesuffix("]")
            # OpenAI's clients send a list as `metadata[KEY][]`, and an object as
            # `metadata[KEY][INNER]`.
            is_flat = name.endswith("]") and "][" not in key
            pairs.append((key, value if is_flat else None))
    _check_metadata(len(pairs) <= _MAX_PAIRS, f"have at most {_MAX_PAIRS} pairs")
    _check_metadata(len(dict(pairs)) == len(pairs), "not repeat a key")
    for key, value in pairs:
        _check_metadata(isinstance(value, str), "have one string for each key")
        _check_metadata(
            0 < len(key) <= _MAX_KEY_CHARACTERS,
            f"have keys of 1 to {_MAX_KEY_CHARACTERS} characters",
        )
        _check_metadata(
            len(value) <= _MAX_VALUE_CHARACTERS,
            f"have values of at most {_MAX_VALUE_CHARACTERS} characters",
        )
        _check_metadata(not re.search(r"\p{Cs}", key + value), "be valid Unicode")
    return dict(pairs)


def shown_filename(sent: str | None) -> str | None:
    """A file's name with no folders or control characters, and of a usual length."""
    name = re.split(r"[/\\]", sent or "")[-1]
    name = CONTROL_CHARACTER.sub(" ", name).strip()
    if len(name) > _MAX_FILENAME_CHARACTERS:
        # The end has the extension.
        name = f"{name[: _MAX_FILENAME_CHARACTERS - 17]}…{name[-16:]}"
    return name if name.strip(".") else None


def dump_request(request: TranscriptionRequest, has_metadata: bool = False) -> bytes:
    extras = request.model_extra or {}
    left_out = () if has_metadata else get_metadata_fields(request)
    # An unknown field may be a file. It is kept only to be warned of.
    unknown = {
        name: value if isinstance(value, str) else ""
        for name, value in extras.items()
        if name not in left_out
    }
    fields = request.model_dump(
        exclude={"file", *extras}, exclude_defaults=True, by_alias=True
    )
    filename = request.file.filename if request.file else None
    return json.dumps(fields | unknown | {"file": filename}).encode()


def load_request(stored: bytes, audio: BinaryIO) -> TranscriptionRequest:
    fields = json.loads(stored)
    fields["file"] = UploadFile(audio, filename=fields["file"])
    return TranscriptionRequest.model_validate(fields)


def answer_fields(request: TranscriptionRequest) -> dict[str, Any]:
    names = _FIXED_FIELDS | ContentQuery.model_fields.keys()
    return request.model_dump(include=names, exclude_defaults=True)


def write_answer(
    job: Job, stored: bytes, fields: dict[str, Any], query: ContentQuery
) -> Response:
    """What the route would have answered, had the client waited until now."""
    transcript: TranscriptionResult
    if job.status == "completed":
        transcript = SavedTranscript.from_dict(json.loads(stored))
    else:
        start, has_logprobs = fields.get("start", 0.0), "include" in fields
        transcript = partial_transcript(stored, job, start, has_logprobs)
        names = fields.get("known_speaker_names", ())
        transcript.known_speaker_names = [name.strip() for name in names]
    asked = query.model_dump(exclude={"partial"}, exclude_none=True)
    request = TranscriptionRequest.model_construct(**fields | asked)
    transcript.language = transcript.language or get_language(request)
    # The job's own fields may be meant for another format, so they get no warning.
    asked["response_format"] = request.response_format
    for warning in warn_of_unused_fields(TranscriptionRequest.model_construct(**asked)):
        transcript.warn(warning)
    request.known_speaker_names = transcript.known_speaker_names
    return create_http_response(request, transcript)
