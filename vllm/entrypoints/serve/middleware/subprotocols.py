# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A browser cannot set a WebSocket's headers, so it sends its key as a subprotocol."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_KEY_PREFIX = "openai-insecure-api-key."


def _get_offered(scope: Scope) -> list[str]:
    if scope["type"] != "websocket":
        return []
    names = ",".join(Headers(scope=scope).getlist("sec-websocket-protocol")).split(",")
    return [name.strip() for name in names if name.strip()]


def get_auth_headers(scope: Scope) -> Headers:
    """The request's headers, or else the one that its subprotocol stands for."""
    headers = Headers(scope=scope)
    keys = [name for name in _get_offered(scope) if name.startswith(_KEY_PREFIX)]
    if not keys or "authorization" in headers:
        return headers
    return Headers({"authorization": f"Bearer {keys[0].removeprefix(_KEY_PREFIX)}"})


class SubprotocolMiddleware:
    """A browser drops a socket that accepts none of the subprotocols it offered."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (offered := _get_offered(scope)):
            return await self._app(scope, receive, send)
        # OpenAI answers "realtime". A key is sent back only if nothing else is offered.
        chosen = min(
            offered, key=lambda n: (n != "realtime", n.startswith(_KEY_PREFIX))
        )

        async def send_with_choice(message: Message) -> None:
            if message["type"] == "websocket.accept" and not message.get("subprotocol"):
                message = {**message, "subprotocol": chosen}
            await send(message)

        await self._app(scope, receive, send_with_choice)
