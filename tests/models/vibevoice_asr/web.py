# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A web server on a loopback port, for recordings that are given by URL."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_files(files):
    """`files` has bytes for each path, or else a status, its headers and its body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = files.get(self.path.partition("?")[0], (404, {}, b""))
            if isinstance(answer, bytes):
                answer = 200, {"Content-Length": len(answer)}, answer
            status, headers, body = answer
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield server
        finally:
            server.shutdown()
