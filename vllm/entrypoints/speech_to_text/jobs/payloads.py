# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a transcription request into what is stored, and that into an answer."""

import hashlib
import hmac
import json
from typing import Any, BinaryIO, cast

from fastapi import Response, UploadFile

from ..segments.options import StyleOptions
from ..segments.saved import SavedTranscript
from ..segments.server.request import get_language, warn_of_unused_fields
from ..segments.server.responses import create_http_response
from ..transcription.protocol import TranscriptionRequest
from .protocol import ContentQuery

# The fields that an answer repeats or follows, and a query cannot change.
_FIXED_FIELDS = {"language", "languages", "include", "temperature"}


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


def dump_request(request: TranscriptionRequest) -> bytes:
    # An unknown field may be a file. It is kept only to be warned of.
    unknown = {
        name: value if isinstance(value, str) else ""
        for name, value in (request.model_extra or {}).items()
    }
    fields = request.model_dump(
        exclude={"file", *unknown}, exclude_defaults=True, by_alias=True
    )
    return json.dumps(fields | unknown | {"file": request.file.filename}).encode()


def load_request(stored: bytes, audio: BinaryIO) -> TranscriptionRequest:
    fields = json.loads(stored)
    fields["file"] = UploadFile(audio, filename=fields["file"])
    return TranscriptionRequest.model_validate(fields)


def idempotency_keys(key: str, authorization: str) -> tuple[str, str]:
    """What is stored for a key: with the API key that owns it, and with no owner."""
    api_key = authorization.partition(" ")[2]
    owned = hmac.new(api_key.encode(), key.encode(), "sha256")
    return owned.hexdigest(), hashlib.sha256(key.encode()).hexdigest()


def fingerprint(stored: bytes, audio: BinaryIO) -> str:
    audio.seek(0)
    return hashlib.file_digest(
        cast(Any, audio), lambda: hashlib.sha256(stored)
    ).hexdigest()


def answer_fields(request: TranscriptionRequest) -> dict[str, Any]:
    names = _FIXED_FIELDS | ContentQuery.model_fields.keys()
    return request.model_dump(include=names, exclude_defaults=True)


def write_answer(
    stored: bytes, fields: dict[str, Any], query: ContentQuery
) -> Response:
    """What the route would have answered, had the client waited."""
    transcript = SavedTranscript.from_dict(json.loads(stored))
    asked = query.model_dump(exclude_none=True)
    request = TranscriptionRequest.model_construct(**fields | asked)
    transcript.language = transcript.language or get_language(request)
    # The job's own fields may be meant for another format, so they get no warning.
    asked["response_format"] = request.response_format
    for warning in warn_of_unused_fields(TranscriptionRequest.model_construct(**asked)):
        transcript.warn(warning)
    request.known_speaker_names = transcript.known_speaker_names
    return create_http_response(request, transcript)
