# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fetches a recording by its URL, under vLLM's rules for media URLs."""

import asyncio
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import Any, BinaryIO
from urllib.parse import unquote, urlparse

import aiohttp
import pybase64
from fastapi import UploadFile
from urllib3.exceptions import LocationParseError

from vllm import envs
from vllm.config import ModelConfig
from vllm.connections import (
    HTTPConnection,
    HTTPResponseSizeExceededError,
    MediaRequestDownloadBudget,
    global_http_connection,
)
from vllm.exceptions import (
    VLLMClientError,
    VLLMUnprocessableEntityError,
    VLLMValidationError,
)
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaIO
from vllm.multimodal.media.audio_limits import AudioLimits, get_data_file_name
from vllm.utils.mem_constants import MiB_bytes

from .upload import receiving

# vLLM holds a download in memory until it is whole.
_MAX_DOWNLOADS = 4
_FAILED = "Failed to fetch media from URL"


class UndecodedMediaIO(MediaIO[BinaryIO]):
    """Gives an open file, if `check_size` does not raise. Closing it frees it."""

    def __init__(
        self, check_size: Callable[[int], None], max_bytes: int | None = None
    ) -> None:
        self._check_size, self._max_bytes = check_size, max_bytes

    def get_max_bytes(self) -> int | None:
        return self._max_bytes

    def load_bytes(self, data: bytes) -> BinaryIO:
        self._check_size(len(data))
        with receiving():
            file = TemporaryFile()  # noqa: SIM115
            file.write(data)
            file.seek(0)
        return file

    def load_base64(self, media_type: str, data: str) -> BinaryIO:
        return self.load_bytes(pybase64.b64decode(data))

    def load_file(self, filepath: Path) -> BinaryIO:
        self._check_size(filepath.stat().st_size)
        return filepath.open("rb")


def get_url_file_name(url: str) -> str:
    """The name to upload a URL's content by, as formats with no header go by it."""
    if url[:5].lower() == "data:":
        return get_data_file_name(url[5 : url.find(";")])
    return PurePosixPath(unquote(urlparse(url).path)).name or "audio"


class _RedirectAwareConnection(HTTPConnection):
    """vLLM's own would take the body of a redirect that it leaves for the file."""

    async def get_async_response(self, url: str, **options: Any) -> Any:
        request = await global_http_connection.get_async_response(url, **options)
        response = await request
        if 300 <= response.status < 400:
            response.close()
            raise VLLMUnprocessableEntityError(
                f"{_FAILED}: HTTP {response.status}, a redirect that is not followed. "
                "See VLLM_MEDIA_URL_ALLOW_REDIRECTS."
            )
        return response


def _refusal(error: Exception) -> VLLMClientError:
    """The cause without the URL, which may hold a password or a signature."""
    kind: type[VLLMValidationError | VLLMUnprocessableEntityError]
    kind, cause = VLLMUnprocessableEntityError, error.__cause__
    if isinstance(cause, aiohttp.TooManyRedirects):
        message = f"{_FAILED}: Too many redirects"
    elif isinstance(error, aiohttp.ClientResponseError):
        message = f"{_FAILED}: HTTP {error.status} error"
    elif isinstance(error, aiohttp.ClientError):
        message = f"{_FAILED}: {type(error).__name__}"
    elif isinstance(error, VLLMUnprocessableEntityError):
        message = error.args[0]
        if "time limit" in message or "timed out" in message:
            message += ". The limit is set by VLLM_AUDIO_FETCH_TIMEOUT"
    elif isinstance(error, LocationParseError):
        kind, message = VLLMValidationError, "file_url is not a valid URL."
    elif isinstance(error, PermissionError):
        kind, message = VLLMValidationError, "The server may not read that file."
    else:
        kind, message = VLLMValidationError, str(error)
    return kind(message, parameter="file_url")


class UrlFetcher:
    def __init__(self, config: ModelConfig, limits: AudioLimits | None) -> None:
        """A model with no `limits` of its own has vLLM's."""
        self._config, self._limits = config, limits
        self._downloads = asyncio.Semaphore(_MAX_DOWNLOADS)

    @property
    def _max_bytes(self) -> int:
        if self._limits:
            return self._limits.max_file_bytes
        return envs.VLLM_MAX_AUDIO_CLIP_FILESIZE_MB * MiB_bytes

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise VLLMValidationError(
                f"The audio file has at least {size / MiB_bytes:.1f} MiB, and the "
                f"limit is {self._max_bytes / MiB_bytes:g} MiB. Compress it, or raise "
                "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB.",
                parameter="file_url",
            )

    async def fetch(self, url: str) -> UploadFile:
        """The file as if it had been uploaded. The caller closes it."""
        default_mb = self._limits.default_file_mb if self._limits else None
        connector = MEDIA_CONNECTOR_REGISTRY.load(
            envs.VLLM_MEDIA_CONNECTOR,
            connection=_RedirectAwareConnection(),
            allowed_local_media_path=self._config.allowed_local_media_path,
            allowed_media_domains=self._config.allowed_media_domains,
            download_budget=MediaRequestDownloadBudget(default_mb),
        )
        media_io = UndecodedMediaIO(self._check_size, self._max_bytes)
        try:
            async with self._downloads:
                file = await connector.load_from_url_async(
                    url, media_io, fetch_timeout=envs.VLLM_AUDIO_FETCH_TIMEOUT
                )
        except HTTPResponseSizeExceededError as error:
            self._check_size(error.received_bytes)
            raise
        except (
            VLLMUnprocessableEntityError,
            aiohttp.ClientError,
            NotImplementedError,
            PermissionError,
            ValueError,
        ) as error:
            raise _refusal(error) from None
        return UploadFile(file, filename=get_url_file_name(url))
