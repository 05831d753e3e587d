# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tells whether a request with an `Idempotency-Key` has been sent before."""

import hashlib
import hmac
import json
import sqlite3
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, BinaryIO, Self, cast

from vllm.exceptions import GracefulHTTPError

from ..segments.server.request import get_metadata_fields
from ..transcription.protocol import TranscriptionRequest
from .owners import Caller
from .payloads import dump_request, get_metadata


def _describe(request: TranscriptionRequest) -> bytes:
    """The fields, the file's name, and the metadata in whichever order it came."""
    metadata = get_metadata(request)
    pairs = json.dumps(metadata, sort_keys=True) if metadata else ""
    return dump_request(request) + pairs.encode()


def _digest(fields: bytes, audio: BinaryIO) -> str:
    audio.seek(0)
    return hashlib.file_digest(
        cast(Any, audio), lambda: hashlib.sha256(fields)
    ).hexdigest()


@dataclass(frozen=True)
class IdempotencyKey:
    stored: str
    """The hash of the API key, and then that of the header."""
    url_fingerprint: str | None = None
    """The same for the same fields and `file_url`, which need not be fetched again."""
    fingerprint: str | None = None
    """The same for the same fields and the same file."""
    version_1_keys: tuple[str | None, str | None] = (None, None)
    """As a store of version 1 has the key: with its API key, or with none."""
    version_1_fingerprint: str | None = None

    @classmethod
    def of(cls, header: str, caller: Caller, request: TranscriptionRequest) -> Self:
        """Blocks. Call it before the request's `file_url` is fetched."""
        key = hashlib.sha256(header.encode()).hexdigest()
        with_api_key = hmac.new(caller.api_key.encode(), header.encode(), "sha256")
        url = getattr(request, "file_url", None)
        return cls(
            f"{caller.hash}:{key}",
            caller.hide(_describe(request) + url.encode()) if url else None,
            version_1_keys=(with_api_key.hexdigest(), key),
        )

    def with_file(self, request: TranscriptionRequest) -> Self:
        """Blocks, as it reads the request's whole file."""
        audio = request.file.file
        fingerprint = earlier = _digest(_describe(request), audio)
        # To version 1, these were unknown fields.
        if get_metadata_fields(request):
            earlier = _digest(dump_request(request, has_metadata=True), audio)
        return replace(self, fingerprint=fingerprint, version_1_fingerprint=earlier)


def find_earlier(
    db: sqlite3.Connection, key: IdempotencyKey | None
) -> sqlite3.Row | None:
    """The job that has the key. Refuses the request if that job's was another."""
    if key is None:
        return None
    # A key of version 1 takes today's form when the very same upload comes again.
    db.execute(
        """UPDATE OR IGNORE job SET idempotency_key = ?, fingerprint = ?
        WHERE idempotency_key IN (?, ?) AND fingerprint = ?""",
        (key.stored, key.fingerprint, *key.version_1_keys, key.version_1_fingerprint),
    )
    row = db.execute(
        """SELECT * FROM job WHERE idempotency_key IN (?, ?)
        ORDER BY fingerprint != ?""",
        (key.stored, key.version_1_keys[0], key.fingerprint),
    ).fetchone()
    if row and row["fingerprint"] != key.fingerprint:
        raise GracefulHTTPError(
            "This Idempotency-Key was used with another file or other fields.",
            HTTPStatus.UNPROCESSABLE_ENTITY,
        )
    return row
