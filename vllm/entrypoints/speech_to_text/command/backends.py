# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command asks of a back end, which is its own engine or a server."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple

from ..segments.saved import SavedTranscript

# Every format can be made from this answer.
ANSWER: dict[str, Any] = {
    "response_format": "diarized_json",
    "timestamp_granularities": ["word"],
}


class UsageError(Exception):
    """The command itself is wrong, so no file can be transcribed."""


class Order(NamedTuple):
    """One recording to transcribe."""

    path: Path
    prediction: str | None
    identity: list[str]
    """The same whenever the same content is transcribed for the same outputs."""
    on_progress: Callable[[float, float], None]
    """Is told how far the recording has been transcribed, and its duration."""


class BackendGoneError(RuntimeError):
    """No further file can be transcribed."""


class Backend(NamedTuple):
    transcribe: Callable[[Order], AbstractAsyncContextManager[SavedTranscript]]
    """The block saves the transcript. Until it has, a server keeps its own copy."""
    check_running: Callable[[], Awaitable[object]]
    """Raises if no further file can be transcribed."""
    inflight: int
    model: str
