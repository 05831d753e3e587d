# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`/v1/realtime` for a model that transcribes only whole recordings.

Without this route the handshake gets a 403, which a browser does not even show.
"""

from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from vllm.utils import random_uuid

router = APIRouter()

_REASON = "This model cannot transcribe live audio."
_ERROR = {
    "type": "invalid_request_error",
    "code": "model_not_live",
    "message": f"{_REASON} Send a recording to /v1/audio/transcriptions, or serve a "
    "realtime model, such as microsoft/VibeVoice-ASR-Streaming-7B.",
}


@router.websocket("/v1/realtime")
async def refuse_realtime(websocket: WebSocket) -> None:
    await websocket.accept()
    with suppress(WebSocketDisconnect):
        event = {"type": "error", "event_id": f"event_{random_uuid()}", "error": _ERROR}
        await websocket.send_json(event)
        await websocket.close(status.WS_1008_POLICY_VIOLATION, _REASON)
