# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What guards and ends a live session. These tests start servers of their own."""

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ..models.vibevoice_asr.server import serve
from .adapters import lora_flags
from .conftest import FLAGS
from .realtime import (
    TEXT,
    append,
    finish,
    of_kind,
    open_socket,
    read_until,
    sample_bytes,
    send,
    transcripts,
    update,
    wait_for_sessions,
)

pytestmark = pytest.mark.slow_test

KEY = {"additional_headers": {"Authorization": "Bearer secret"}}


def assert_ends(socket, code, close_code):
    events = read_until(socket, "error")
    assert events[-1]["error"]["code"] == code
    with pytest.raises(ConnectionClosed, match=str(close_code)):
        socket.recv(30)
    return events


class TestGuards:
    @pytest.fixture(scope="class")
    @classmethod
    def guarded(cls, streaming_miniature, tmp_path_factory):
        flags = ["--api-key=secret", "--max-num-seqs=1"]
        flags += lora_flags(streaming_miniature, tmp_path_factory.mktemp("lora"))
        env = {"VLLM_REALTIME_IDLE_TIMEOUT_S": "4"}
        with serve(streaming_miniature, *FLAGS, *flags, env=env) as server:
            yield server

    @pytest.fixture
    def socket(self, guarded):
        wait_for_sessions(guarded, 0)
        with open_socket(guarded, **KEY) as socket:
            yield socket

    @pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
    def test_the_api_key_guards_the_socket(self, guarded, headers):
        with pytest.raises(InvalidStatus, match="401"):
            open_socket(guarded, additional_headers=headers)

    def test_a_browsers_key_opens_the_socket_and_is_not_logged(self, guarded):
        key = "openai-insecure-api-key."
        with pytest.raises(InvalidStatus, match="401"):
            open_socket(guarded, subprotocols=["realtime", key + "wrong"])
        with open_socket(guarded, subprotocols=["realtime", key + "secret"]) as socket:
            read_until(socket, "session.created")
        assert key not in guarded.log

    def test_a_full_server_refuses_until_a_session_ends(self, guarded, socket):
        update(socket)
        read_until(socket, "session.updated")
        with open_socket(guarded, **KEY) as second:
            update(second)
            assert_ends(second, "session_limit", 1013)
        socket.close()
        wait_for_sessions(guarded, 0)
        with open_socket(guarded, **KEY) as third:
            append(third, sample_bytes())
            assert " ".join(transcripts(finish(third))).strip() == TEXT

    def test_an_idle_session_gets_its_text_and_is_closed(self, guarded, socket):
        update(socket, turn_detection=None)
        append(socket, sample_bytes())
        assert transcripts(assert_ends(socket, "session_idle", 1000)) == [TEXT]
        wait_for_sessions(guarded, 0)

    @pytest.mark.parametrize("names", [("miniature", "tuned"), ("tuned", "miniature")])
    def test_the_last_name_before_the_audio_picks_the_adapter(self, socket, names):
        for name in names:
            update(socket, transcription={"model": name}, turn_detection=None)
        append(socket, sample_bytes()[:48000])
        update(socket, transcription={"model": names[0]})
        append(socket, sample_bytes()[48000:])
        events = finish(socket)
        (error,) = of_kind(events, "error")
        assert "cannot change" in error["error"]["message"]
        assert (transcripts(events) == [TEXT]) == (names[-1] == "miniature")


def kill_engine(server):
    for child in psutil.Process(server.process.pid).children():
        if "EngineCore" in child.name():
            child.kill()


@pytest.mark.parametrize(
    ("stop", "code", "close_code"),
    [
        (lambda server: server.process.terminate(), "server_shutdown", 1012),
        (kill_engine, "processing_error", 1011),
    ],
    ids=["shutdown", "crash"],
)
def test_clients_learn_where_the_text_stops(
    streaming_miniature, stop, code, close_code
):
    with (
        serve(streaming_miniature, *FLAGS) as server,
        open_socket(server) as socket,
        open_socket(server) as vllm_socket,
    ):
        send(vllm_socket, "session.update", model="miniature")
        update(socket, turn_detection=None)
        append(socket, sample_bytes()[: 4 * 48000])
        (delta,) = of_kind(read_until(socket, "delta"), "delta")
        stop(server)

        events = assert_ends(socket, code, close_code)
        (transcript,) = transcripts(events)
        assert transcript.startswith(delta["delta"])
        (failed,) = of_kind(events, "failed")
        assert (failed["error"]["code"], failed["start"]) == ("not_transcribed", 2.933)
        assert read_until(vllm_socket, "error", is_openai=False)[-1]["code"] == code
        server.process.wait(60)
