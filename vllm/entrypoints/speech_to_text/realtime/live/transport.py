# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How uvicorn must run for live sessions."""

import asyncio
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

# How long a client has to take the last events of a session that has ended.
_FLUSH_S = 2.0


class _AbortingProtocol(WebSocketsSansIOProtocol):
    """uvicorn closes a socket only once all that was written to it has been read,
    so a client that never reads would keep the socket and its buffers for ever."""

    async def run_asgi(self) -> None:
        app = self.app

        async def run_then_abort(*args: Any) -> None:
            try:
                await app(*args)
            finally:
                if self._has_unsent_data():
                    await asyncio.sleep(_FLUSH_S)
                if self._has_unsent_data():
                    self.transport.abort()

        self.app = run_then_abort
        await super().run_asgi()

    def _has_unsent_data(self) -> bool:
        return not self.disconnected and self.transport.get_write_buffer_size() > 0


UVICORN_SETTINGS: dict[str, Any] = {
    "ws": _AbortingProtocol,
    # A slowed client's pong waits behind its audio. A dead one goes idle.
    "ws_ping_timeout": None,
    # uvicorn queues all the messages of one read, which could inflate 1000-fold.
    "ws_per_message_deflate": False,
}
