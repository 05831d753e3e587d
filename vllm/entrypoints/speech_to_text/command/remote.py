# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Talks to a server: when to ask again, and when to stop waiting."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import openai
from prometheus_client.parser import text_string_to_metric_families
from urllib3 import HTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from .backends import BackendGoneError
from .progress import say

_T = TypeVar("_T")

# These waits add up to the 15 minutes that a server may take to load its model.
PATIENT = Retry(total=116, backoff_factor=0.5, backoff_max=8)
# A server that cannot be reached is worth that only if it keeps our jobs.
USUAL = PATIENT.new(other=2)
_BUSY = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_SILENCE_S = 120
_PROBE_S = 10
_WAITING = "vllm:transcription_uploads_waiting"


class _Upload(io.BufferedReader):
    def __init__(self, path: Path, on_read: Callable[[], None]) -> None:
        super().__init__(io.FileIO(path))
        self._on_read = on_read

    def read(self, size: int | None = -1) -> bytes:
        self._on_read()
        return super().read(size)


def _is_transient(error: openai.APIStatusError) -> bool:
    """After a 500, an upload is not sent again: it may well be the cause."""
    return error.status_code in _BUSY or (
        error.status_code == HTTPStatus.INTERNAL_SERVER_ERROR
        and error.request.method != "POST"
    )


class Remote:
    """A transcription may wait its turn for hours, so no request has a time limit.
    The server as a whole has one, for giving any sign of life."""

    def __init__(self, url: str, key: str) -> None:
        self._root = url.rstrip("/").removesuffix("/v1")
        self.client = openai.AsyncOpenAI(
            base_url=f"{self._root}/v1",
            api_key=key,
            timeout=openai.Timeout(None, connect=10),
            max_retries=0,
        )
        self.open_streams = 0
        self._heard_at = time.monotonic()
        self._retrying = 0

    def note_life(self) -> None:
        self._heard_at = time.monotonic()

    def open_upload(self, path: Path) -> io.BufferedReader:
        """A server that takes more of a file is alive, however slow the line is."""
        return _Upload(path, self.note_life)

    async def _is_working(self) -> bool:
        """Whether a silent server has taken our work, or has work that must wait."""
        client = self.client.with_options(timeout=_PROBE_S)
        with suppress(openai.APIError, ValueError):
            if self.open_streams:
                await client.models.list()
                return True
            metrics = await client.get(f"{self._root}/metrics", cast_to=str)
            families = text_string_to_metric_families(metrics)
            return any(
                s.value for f in families if f.name == _WAITING for s in f.samples
            )
        return False

    async def wait_for(self, answer: Awaitable[_T]) -> _T:
        task, since = asyncio.ensure_future(answer), time.monotonic()

        def silence() -> float:
            return 0 if task.done() else time.monotonic() - max(since, self._heard_at)

        try:
            while not (await asyncio.wait([task], timeout=_PROBE_S))[0]:
                if silence() > _PROBE_S and await self._is_working():
                    self.note_life()
                if silence() > _SILENCE_S:
                    raise BackendGoneError(
                        f"The server at {self._root} has taken a request, and has not "
                        f"answered for {silence():.0f} s."
                    )
            self.note_life()
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def ask(
        self, request: Callable[[], Awaitable[_T]], retry: Retry = USUAL
    ) -> _T:
        """Send a request, and send it again while the server is busy or away."""
        has_failed = False
        try:
            while True:
                failure: dict[str, Any]
                try:
                    return await self.wait_for(request())
                except openai.APIConnectionError as error:
                    cause = f"No server answers at {self._root}"
                    failure = {"error": error}
                except openai.APIStatusError as error:
                    if not _is_transient(error):
                        raise
                    cause = f"The server at {self._root} answers {error.status_code}"
                    headers = dict(error.response.headers)
                    failure = {
                        "response": HTTPResponse(b"", headers, error.status_code)
                    }
                try:
                    retry = retry.increment(**failure)
                except MaxRetryError:
                    if retry.other == 0:
                        raise ConnectionError(f"{cause}.") from None
                    raise BackendGoneError(f"{cause}.") from None
                if not has_failed:
                    if not self._retrying:
                        say(f"{cause}. Trying again.")
                    has_failed, self._retrying = True, self._retrying + 1
                pause = retry.get_backoff_time()
                with suppress(KeyError, InvalidHeader):
                    pause = retry.get_retry_after(failure["response"]) or pause
                await asyncio.sleep(pause)
        finally:
            self._retrying -= has_failed

    async def list_models(self) -> list[str]:
        async def request() -> list[str]:
            return [model.id async for model in self.client.models.list()]

        return await self.ask(request)
