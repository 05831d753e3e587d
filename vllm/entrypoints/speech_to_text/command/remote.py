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
# A server that answers probes may keep the work waiting for this long if its engine
# stands still, which is several of the longest steps that vLLM allows on a CPU.
_STANDSTILL_S = 1800
# And for this long if its engine works for others, or does not show what it does.
_LONGEST_TURN_S = 12 * 3600
_WAITING = "vllm:transcription_uploads_waiting"
# While a long prompt is read, only the cache's figure moves.
_MOVING = ("vllm:generation_tokens", "vllm:prompt_tokens", "vllm:kv_cache_usage_perc")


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
    The server as a whole has them, for giving any sign of life and for getting on."""

    def __init__(self, url: str, key: str) -> None:
        self._root = url.rstrip("/").removesuffix("/v1")
        self.client = openai.AsyncOpenAI(
            base_url=f"{self._root}/v1",
            api_key=key,
            timeout=openai.Timeout(None, connect=10),
            max_retries=0,
        )
        self.open_streams = 0
        self._heard_at = self._served_at = self._moved_at = time.monotonic()
        self._figures: list[float] = []
        self._retrying = 0

    def note_life(self) -> None:
        """The server has done some of our own work."""
        self._heard_at = self._served_at = self._moved_at = time.monotonic()

    def open_upload(self, path: Path) -> io.BufferedReader:
        """A server that takes more of a file is alive, however slow the line is."""
        return _Upload(path, self.note_life)

    async def _read_metrics(self) -> dict[str, list[float]]:
        client = self.client.with_options(timeout=_PROBE_S)
        with suppress(openai.APIError, ValueError):
            text = await client.get(f"{self._root}/metrics", cast_to=str)
            families = text_string_to_metric_families(text)
            return {f.name: [s.value for s in f.samples] for f in families}
        return {}

    async def _is_working(self) -> bool:
        """Whether a silent server has work that must wait, or is at the work that
        it has taken."""
        metrics, now = await self._read_metrics(), time.monotonic()
        figures = [value for name in _MOVING for value in metrics.get(name, ())]
        if not figures or figures != self._figures:
            self._figures, self._moved_at = figures, now
        if (
            now - self._moved_at > _STANDSTILL_S
            or now - self._served_at > _LONGEST_TURN_S
        ):
            return False
        if self.open_streams:
            with suppress(openai.APIError, ValueError):
                await self.client.with_options(timeout=_PROBE_S).models.list()
                return True
        return any(metrics.get(_WAITING, ()))

    async def wait_for(self, answer: Awaitable[_T]) -> _T:
        task, since = asyncio.ensure_future(answer), time.monotonic()

        def silence() -> float:
            return 0 if task.done() else time.monotonic() - max(since, self._heard_at)

        try:
            while not (await asyncio.wait([task], timeout=_PROBE_S))[0]:
                if silence() > _PROBE_S and await self._is_working():
                    self._heard_at = time.monotonic()
                if silence() > _SILENCE_S:
                    waited = time.monotonic() - max(since, self._served_at)
                    raise BackendGoneError(
                        f"The server at {self._root} has taken a request, and has not "
                        f"answered for {waited:.0f} s."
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
