# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the server sends: OpenAI's events, and their form for vLLM's own clients."""

from typing import Any

from vllm.entrypoints.serve.engine.protocol import UsageInfo
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.utils import random_uuid

from ..protocol import ErrorEvent, TranscriptionDelta, TranscriptionDone

Event = dict[str, Any]

DELTA = "conversation.item.input_audio_transcription.delta"
SEGMENT = "conversation.item.input_audio_transcription.segment"
COMPLETED = "conversation.item.input_audio_transcription.completed"
FAILED = "conversation.item.input_audio_transcription.failed"
SLOWED = "rate_limits.updated"


def make_event(type: str, **fields: Any) -> Event:
    return {"type": type, "event_id": f"event_{random_uuid()}", **fields}


def new_item_id() -> str:
    return f"item_{random_uuid()}"


def error_event(
    code: str,
    message: str,
    *,
    type: str = "invalid_request_error",
    param: str | None = None,
    event_id: str | None = None,
) -> Event:
    details = {"type": type, "code": code, "message": message}
    return make_event("error", error=details | {"param": param, "event_id": event_id})


def warning_event(warning: AudioWarning) -> Event:
    """A failed item of its own, as clients end the session on an `error` event."""
    details = {"code": warning.code, "message": warning.message}
    return make_event(
        FAILED,
        item_id=new_item_id(),
        content_index=0,
        error={"type": "transcription_error", **details},
        start=warning.start and round(warning.start, 3),
        end=warning.end and round(warning.end, 3),
    )


def to_vllm_event(event: Event) -> Event | None:
    """The same news in vLLM's own events, or None if they have no place for it."""

    def pick(*names: str) -> Event:
        return {name: event[name] for name in names}

    type = event["type"]
    if type == DELTA:
        delta = TranscriptionDelta(delta=event["delta"])
        return delta.model_dump() | pick("speaker", "start")
    if type == SLOWED:
        return TranscriptionDelta(delta="").model_dump()
    if type == SEGMENT:
        segment = pick("id", "speaker", "start", "end", "text")
        return {"type": "transcription.segment", **segment}
    if type == COMPLETED:
        usage = UsageInfo(
            prompt_tokens=event["usage"]["input_tokens"],
            completion_tokens=event["usage"]["output_tokens"],
            total_tokens=event["usage"]["total_tokens"],
        )
        return TranscriptionDone(text=event["transcript"], usage=usage).model_dump()
    if type not in (FAILED, "error"):
        return None
    code, message = event["error"]["code"], event["error"]["message"]
    if type == "error" or code == "processing_error":
        return ErrorEvent(error=message, code=code).model_dump()
    warning = {"code": code, "message": message, **pick("start", "end")}
    return {"type": "transcription.warning", **warning}
