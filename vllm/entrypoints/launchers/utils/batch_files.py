# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a batch's `file:` URLs under the rules of the chat API."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlparse

from vllm.multimodal.media import MediaConnector, MediaIO
from vllm.multimodal.media.audio_limits import get_data_file_name


class _UndecodedFileIO(MediaIO[bytes]):
    def __init__(self, check_size: Callable[[int], None]) -> None:
        self.check_size = check_size

    def load_bytes(self, data: bytes) -> bytes:
        raise NotImplementedError

    def load_base64(self, media_type: str, data: str) -> bytes:
        raise NotImplementedError

    def load_file(self, filepath: Path) -> bytes:
        self.check_size(filepath.stat().st_size)
        return filepath.read_bytes()


async def read_file_url(
    url: str, allowed_local_media_path: str, check_size: Callable[[int], None]
) -> bytes:
    """The file's content, if the path is allowed and `check_size` does not raise."""
    connector = MediaConnector(allowed_local_media_path=allowed_local_media_path)
    return await connector.load_from_url_async(url, _UndecodedFileIO(check_size))


def get_url_file_name(url: str) -> str:
    """The name to upload a URL's content by, as formats with no header go by it."""
    if url[:5].lower() == "data:":
        return get_data_file_name(url[5 : url.find(";")])
    return PurePosixPath(unquote(urlparse(url).path)).name or "audio"
