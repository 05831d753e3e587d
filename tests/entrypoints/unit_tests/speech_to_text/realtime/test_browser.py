# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A browser's handshake, which has subprotocols in place of headers."""

import pytest
from fastapi import FastAPI, WebSocketDisconnect
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
from vllm.entrypoints.speech_to_text.factories import (
    register_speech_to_text_api_routers,
)

KEY = "openai-insecure-api-key.se.cret"


@pytest.fixture
def client():
    app = FastAPI()
    register_speech_to_text_api_routers(app, ("transcription",))
    app.add_middleware(AuthenticationMiddleware, tokens=["se.cret"])
    return TestClient(app)


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (["openai-beta.realtime-v1", KEY, "realtime"], "realtime"),
        ([KEY, "other"], "other"),
        ([KEY], KEY),
    ],
)
def test_one_of_the_offered_subprotocols_is_accepted(client, offered, chosen):
    with client.websocket_connect("/v1/realtime", offered) as socket:
        assert socket.accepted_subprotocol == chosen


@pytest.mark.parametrize(
    "offered", [[], ["realtime"], ["se.cret"], [KEY[:-1]], [KEY[:-7]], [KEY + "x", KEY]]
)
def test_a_handshake_without_the_key_is_refused(client, offered):
    with pytest.raises(WebSocketDenialResponse) as denial:
        client.websocket_connect("/v1/realtime", offered).__enter__()
    assert denial.value.status_code == 401


def test_a_subprotocol_is_no_key_for_an_http_request(client):
    headers = {"Sec-WebSocket-Protocol": KEY}
    assert client.post("/v1/audio/transcriptions", headers=headers).status_code == 401


def test_a_model_that_is_not_live_says_so(client):
    headers = {"Authorization": "Bearer se.cret"}
    with client.websocket_connect("/v1/realtime", headers=headers) as socket:
        assert socket.accepted_subprotocol is None
        assert socket.receive_json()["error"]["code"] == "model_not_live"
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_json()
    assert closed.value.code == 1008 and "live" in closed.value.reason
