# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a batch's `file:` URLs under the rules of the chat API."""

import asyncio
from collections.abc import Callable

from vllm.entrypoints.speech_to_text.base.file_url import UndecodedMediaIO
from vllm.entrypoints.speech_to_text.base.file_url import (
    get_url_file_name as get_url_file_name,
)
from vllm.multimodal.media import MediaConnector


async def read_file_url(
    url: str, allowed_local_media_path: str, check_size: Callable[[int], None]
) -> bytes:
    """The file's content, if the path is allowed and `check_size` does not raise."""
    connector = MediaConnector(allowed_local_media_path=allowed_local_media_path)
    with await connector.load_from_url_async(url, UndecodedMediaIO(check_size)) as file:
        return await asyncio.to_thread(file.read)
