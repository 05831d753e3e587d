# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a client may send: OpenAI's transcription events, and vLLM's own."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from vllm.exceptions import VLLMClientError

from .audio import Encoding

# Of a client's text that is sent back to it.
MAX_QUOTED_CHARACTERS = 256
# Only audio makes an event large. Many small values take 30 times their text.
_MAX_COMMAS = 20_000


class EventError(VLLMClientError):
    """A client's event was refused, and changed nothing."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.param = param


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class AudioFormat(_Fields):
    type: Encoding = "audio/pcm"
    rate: int | None = None


class TranscriptionFields(_Fields):
    model: str | None = None
    prompt: str | None = None
    keywords: list[str] | None = Field(None, fail_fast=True)
    language: str | None = None
    languages: list[str] | None = Field(None, fail_fast=True)
    delay: str | None = None


class TurnDetection(_Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: float | None = None
    prefix_padding_ms: int | None = None
    silence_duration_ms: int | None = None
    idle_timeout_ms: int | None = None
    eagerness: str | None = None
    create_response: bool | None = None
    interrupt_response: bool | None = None


class AudioInput(_Fields):
    format: AudioFormat | None = None
    transcription: TranscriptionFields | None = None
    turn_detection: TurnDetection | None = None
    noise_reduction: dict[str, Any] | None = None


class Audio(_Fields):
    input: AudioInput | None = None


class Session(_Fields):
    type: Literal["transcription"] = "transcription"
    audio: Audio | None = None
    include: list[str] | None = Field(None, fail_fast=True)
    # So that a client can send back the session that it was given.
    id: str | None = None
    object: str | None = None


class ClientEvent(_Fields):
    type: str
    event_id: str | None = None


class SessionUpdate(ClientEvent):
    session: Session


class VLLMSessionUpdate(ClientEvent):
    # Other realtime models let unknown fields pass, so these only get a warning.
    model_config = ConfigDict(extra="allow")

    model: str
    prompt: str | None = None
    language: str | None = None


class Append(ClientEvent):
    audio: str


class Commit(ClientEvent):
    final: bool = False


class Clear(ClientEvent):
    pass


_EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": SessionUpdate,
    "input_audio_buffer.append": Append,
    "input_audio_buffer.commit": Commit,
    "input_audio_buffer.clear": Clear,
}


def read_fields(message: str | bytes) -> dict[str, Any]:
    if isinstance(message, bytes):
        raise EventError(
            "invalid_event",
            "Binary frames are not accepted. Send audio as base64, "
            "in an input_audio_buffer.append event.",
        )
    if message.count(",") > _MAX_COMMAS:
        raise EventError("invalid_event", "The event has too many values.")
    try:
        fields = from_json(message)
    except ValueError as error:
        raise EventError("invalid_json", f"Invalid JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise EventError("invalid_event", "An event must be a JSON object.")
    return fields


def is_vllm_event(fields: dict[str, Any]) -> bool:
    """Whether only a client of vLLM's own events would send this."""
    if fields.get("type") == "session.update":
        return "model" in fields
    return fields.get("type") == "input_audio_buffer.commit" and "final" in fields


def parse_event(fields: dict[str, Any]) -> ClientEvent:
    name = str(fields.get("type"))[:MAX_QUOTED_CHARACTERS]
    if (event_cls := _EVENTS.get(name)) is None:
        message = f"Unknown event type: {name}. Use one of: {', '.join(_EVENTS)}."
        raise EventError("unknown_event", message, "type")
    if event_cls is SessionUpdate and is_vllm_event(fields):
        event_cls = VLLMSessionUpdate
    try:
        return event_cls.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"]))[:MAX_QUOTED_CHARACTERS]
        reason = "Input should be an object" if first["type"] == "model_type" else ""
        message = f"{param}: {reason or first['msg']}."
        raise EventError("invalid_event", message, param) from error
