# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lets in only a browser that has been given the page's address, with its token."""

import hmac
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from vllm import envs

_MONTH_S = 30 * 24 * 3600
_REFUSAL = "Open the address that the page's program has printed, with its token."
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def make_token(folder: Path) -> str:
    """A folder keeps its token, so that open tabs outlast a restart. Its secret lies
    elsewhere, since a folder is handed over."""
    path = Path(envs.VLLM_CONFIG_ROOT, "page_secret")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        if not (secret := file.read()):
            file.write(secret := secrets.token_bytes(32))
    return hmac.digest(secret, os.fsencode(folder), "sha256").hex()[:48]


class TokenMiddleware:
    def __init__(self, app: ASGIApp, token: str, cookie: str) -> None:
        """`cookie` names the cookie, which a browser shares among a host's ports."""
        self._app, self._token, self._cookie = app, token, cookie

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self._token.encode())

    def _choose(self, request: HTTPConnection) -> ASGIApp:
        method, headers = request.scope.get("method"), request.headers
        if method == "GET" and self._is_token(request.query_params.get("token", "")):
            # The token leaves the address bar, and so stays out of screenshots.
            response = RedirectResponse(".")
            is_secure = request.url.is_secure
            response.set_cookie(
                self._cookie, self._token, _MONTH_S, secure=is_secure, httponly=True
            )
            return response
        # A browser also sends the cookie on behalf of a site on another port.
        is_own = urlsplit(headers.get("origin", "")).netloc == headers.get("host")
        has_token = self._is_token(request.cookies.get(self._cookie, ""))
        if has_token and (is_own or method == "GET"):
            return self._app
        return PlainTextResponse(_REFUSAL, 403) if method else WebSocketClose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_request = scope["type"] != "lifespan"
        app = self._choose(HTTPConnection(scope)) if is_request else self._app
        await app(scope, receive, send_with_headers)
