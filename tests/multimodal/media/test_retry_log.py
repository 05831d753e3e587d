# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A fetch that is tried again does not log its URL's secrets."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

from vllm.connections import HTTPConnection

pytestmark = pytest.mark.skip_global_cleanup


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)


def test_a_retry_logs_only_the_host_and_the_cause(caplog_vllm, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_FETCH_MAX_RETRIES", "2")
    with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        with pytest.raises(requests.HTTPError):
            HTTPConnection().get_bytes(f"http://a:secret@{host}/secret?key=secret")
        server.shutdown()
    assert f"failed for {host} " in caplog_vllm.text
    assert "HTTP 503" in caplog_vllm.text
    assert "secret" not in caplog_vllm.text
