# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Audio in the input of the Responses API.

Every accepted shape becomes a Chat Completions part, so that fetching, limits
and templating are those of chat.
"""

import mimetypes
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any, Literal, Required

from openai.types.responses import EasyInputMessageParam, ResponseInputContentParam
from pydantic import TypeAdapter, ValidatorFunctionWrapHandler
from typing_extensions import TypedDict

from vllm.exceptions import VLLMValidationError
from vllm.renderers.chat_utils.types import (
    ChatCompletionContentPartAudioParam,
    CustomChatCompletionContentInputAudioParam,
)

_AUDIO_PART_TYPES = ("input_audio", "audio_url")
_UNKNOWN_MEDIA_TYPES = ("", "application/octet-stream", "binary/octet-stream")
# How the media types of files that can hold sound begin.
_SOUND_MEDIA_TYPES = (
    "audio/",
    "video/",
    "application/mp4",
    "application/mxf",
    "application/ogg",
    "application/vnd.ms-asf",
    "application/vnd.rn-realmedia",
    "application/x-matroska",
)
# Python's own table. The system's differs by host, and takes `.ts` for text.
_MEDIA_TYPES_BY_NAME = mimetypes.MimeTypes()

_MESSAGE = TypeAdapter(EasyInputMessageParam)


class ResponseAudioMessageParam(TypedDict, total=False):
    """An input message that holds audio."""

    role: Required[Literal["user", "system", "developer"]]
    content: Required[
        list[
            ResponseInputContentParam
            | ChatCompletionContentPartAudioParam
            | CustomChatCompletionContentInputAudioParam
        ]
    ]
    type: Literal["message"]


def _invalid(reason: str) -> VLLMValidationError:
    return VLLMValidationError(reason, parameter="input")


def _data_url_header(url: str) -> str | None:
    """What a data URL has between its scheme and its data."""
    if url[:5].lower() != "data:":
        return None
    # A parameter such as `codecs` may hold a comma, and base64 cannot.
    return url[5 : max(url.rfind(","), 5)]


def _is_audio_file(part: Mapping[str, Any]) -> bool:
    """Whether an `input_file` has content that may hold sound."""
    source = part.get("file_data") or part.get("file_url")
    if not isinstance(source, str):
        return False
    media_type = (_data_url_header(source) or "").partition(";")[0].lower()
    if media_type in _UNKNOWN_MEDIA_TYPES:
        name = part.get("filename") or part.get("file_url") or ""
        media_type = _MEDIA_TYPES_BY_NAME.guess_type(str(name))[0] or ""
    return media_type in _UNKNOWN_MEDIA_TYPES or media_type.startswith(
        _SOUND_MEDIA_TYPES
    )


def _is_audio(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    if part.get("type") == "input_file":
        return _is_audio_file(part)
    return part.get("type") in _AUDIO_PART_TYPES


def _url_part(url: object, cached: bool) -> dict[str, Any]:
    if isinstance(url, dict):
        url = url.get("url")
    if cached and not url:
        return {"type": "audio_url", "audio_url": None}
    if not url or not isinstance(url, str):
        raise _invalid(
            "An audio part needs `audio_url` (a URL) or `input_audio` (base64 "
            "`data` and its `format`). `file_id` is not supported."
        )
    header = _data_url_header(url)
    if header is not None and not header.endswith(";base64"):
        raise _invalid("An audio data URL must be `data:<type>;base64,<data>`.")
    return {"type": "audio_url", "audio_url": {"url": url}}


def _base64_part(audio: object, cached: bool) -> dict[str, Any]:
    data = audio.get("data") if isinstance(audio, dict) else None
    if cached and not data:
        return _url_part(None, cached)
    if not data or not isinstance(data, str):
        raise _invalid("`input_audio.data` must be base64 audio, and not empty.")
    if _data_url_header(data) is not None:
        return _url_part(data, cached)
    return {"type": "input_audio", "input_audio": audio}


def _file_audio(data: str, filename: object) -> dict[str, str]:
    """Data that states no type gets its name's, as a file with no header needs one."""
    header = _data_url_header(data) or ";base64"
    has_type = header.lower() not in (f"{t};base64" for t in _UNKNOWN_MEDIA_TYPES)
    if has_type or not (suffix := PurePosixPath(str(filename)).suffix):
        return {"data": data}
    return {"data": data.rpartition(",")[2], "format": suffix[1:]}


def _to_chat_part(part: Mapping[str, Any]) -> dict[str, Any]:
    # As in chat, a `uuid` alone stands for audio that the server has cached.
    uuid = part.get("uuid")
    cached = uuid is not None
    if part["type"] == "input_file":
        if data := part.get("file_data"):
            chat_part = _base64_part(_file_audio(data, part.get("filename")), cached)
        else:
            chat_part = _url_part(part["file_url"], cached)
    elif (audio := part.get("input_audio")) is not None:
        if part.get("audio_url") is not None:
            raise _invalid(
                "An audio part takes `input_audio` or `audio_url`, not both."
            )
        chat_part = _base64_part(audio, cached)
    else:
        chat_part = _url_part(part.get("audio_url"), cached)
    return chat_part | {"uuid": uuid} if cached else chat_part


def validate_audio_message(item: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Validate an input item, and give its audio parts the form that chat takes.

    A message with audio bypasses `handler`. The SDK's union would match it to a
    type whose content is a one-shot iterator, which a follow-up finds empty.
    """
    content = item.get("content") if isinstance(item, dict) else None
    if not isinstance(content, list) or not any(map(_is_audio, content)):
        return handler(item)

    if item.get("role") == "assistant":
        raise _invalid("An assistant message cannot hold audio.")
    others = [part for part in content if not _is_audio(part)]
    _MESSAGE.validate_python({**item, "content": others})
    parts = [_to_chat_part(part) if _is_audio(part) else part for part in content]
    return {**item, "content": parts}


def reject_audio(content: str | Iterable[object]) -> None:
    """Refuse audio on a path that would keep only the text of `content`."""
    if isinstance(content, list) and any(map(_is_audio, content)):
        raise _invalid("This model does not take audio input.")
