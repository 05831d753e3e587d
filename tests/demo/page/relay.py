# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A network that can fail."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to a server and back, unless it is told to stall or to break."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._target = ("127.0.0.1", urlsplit(url).port)
        self.reset()

    def reset(self):
        self.is_down = False
        # The answer is held back from where it has these bytes.
        self.stall_at = None
        self.sent = b""
        self.client_gave_up = threading.Event()

    def finish_request(self, client, address):
        is_stalled = False
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(self._target) as server,
        ):
            while not self.is_down:
                sources = [client] if is_stalled else [client, server]
                for source in select.select(sources, [], [], 0.05)[0]:
                    if not (data := source.recv(1 << 16)) or self.is_down:
                        if is_stalled:
                            self.client_gave_up.set()
                        return
                    if source is client:
                        self.sent += data
                        server.sendall(data)
                        continue
                    if self.stall_at and self.stall_at in data:
                        data, is_stalled = data.partition(self.stall_at)[0], True
                    client.sendall(data)

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield self
        finally:
            self.is_down = True
            self.shutdown()
            self.server_close()
