# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The form of the transcription route, in which a URL may stand in for the file."""

from collections.abc import AsyncIterator
from functools import cached_property
from typing import Annotated, Any, Self

from fastapi import Form, UploadFile
from pydantic import ConfigDict, Field, model_validator

from vllm.exceptions import VLLMValidationError

from ...base.file_url import UrlFetcher
from ...transcription.protocol import TranscriptionRequest
from ...transcription.serving import OpenAIServingTranscription


def _show_metadata(schema: dict[str, Any]) -> None:
    """A form may spread it over several names, so it arrives among the extras."""
    schema["properties"]["metadata"] = {
        "type": "string",
        "description": "Up to 16 pairs of strings that a job keeps: a JSON object, or "
        "a field `metadata[KEY]` for each.",
    }


class TranscriptionForm(TranscriptionRequest):
    model_config = ConfigDict(json_schema_extra=_show_metadata)

    file: UploadFile = Field(
        default=None, description="The recording, unless `file_url` is given."
    )  # type: ignore[assignment]
    # It may hold a password or a signature, so it is never written out.
    file_url: str | None = Field(
        default=None,
        exclude=True,
        repr=False,
        description="The recording's HTTP, data or file URL, in place of `file`.",
    )

    @model_validator(mode="after")
    def _has_one_recording(self) -> Self:
        if (self.file is None) == (not self.file_url):
            raise VLLMValidationError(
                "Give the recording in a form, either as file or as file_url.",
                parameter="file",
            )
        return self


async def read_form(
    form: Annotated[TranscriptionForm, Form()],
) -> AsyncIterator[TranscriptionForm]:
    """A dependency that closes a fetched file once the answer has been sent."""
    try:
        yield form
    finally:
        if form.file:
            await form.file.close()


class FetchingServing(OpenAIServingTranscription):
    @cached_property
    def _fetcher(self) -> UrlFetcher:
        return UrlFetcher(self.model_config, self.audio_limits)

    async def fetch_file(self, request: TranscriptionRequest) -> None:
        """Give a request with `file_url` its `file`."""
        if isinstance(request, TranscriptionForm) and request.file_url:
            request.file = await self._fetcher.fetch(request.file_url)
