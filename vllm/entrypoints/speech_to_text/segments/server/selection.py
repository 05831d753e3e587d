# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Chooses the handlers of a model's transcriptions and translations."""

from typing import NoReturn

from fastapi import Request, Response

from vllm.config import ModelConfig
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.model_loader import get_model_cls

from ...transcription.protocol import TranscriptionRequest
from ...transcription.serving import OpenAIServingTranscription
from ...translation.serving import OpenAIServingTranslation
from ..adapters import has_adapter
from ..options import RecordingOptions, StyleOptions
from .form import FetchingServing
from .request import get_added_fields
from .serving import SegmentServing

# OpenAI's own fields are not here. Its clients send them to any model.
_NEED_AN_ADAPTER = {*RecordingOptions.model_fields, *StyleOptions.model_fields}
_NEED_AN_ADAPTER |= {"background", "metadata"}


class _WithoutAdapter(FetchingServing):
    async def respond(
        self, request: TranscriptionRequest, raw_request: Request
    ) -> Response:
        await self.fetch_file(request)
        return await super().respond(request, raw_request)

    async def _check_model(self, request: TranscriptionRequest) -> ErrorResponse | None:  # type: ignore[override]
        for name in get_added_fields(request):
            if name in _NEED_AN_ADAPTER:
                message = f"This model does not take {name}."
                raise VLLMValidationError(message, parameter=name)
        return await super()._check_model(request)


class _NoTranslation(OpenAIServingTranslation):
    async def respond(self, *args: object, **kwargs: object) -> NoReturn:
        await self.create_translation()

    async def create_translation(self, *args: object, **kwargs: object) -> NoReturn:
        raise VLLMValidationError(
            "This model does not do translation. Use /v1/audio/transcriptions."
        )


def get_serving_classes(
    config: ModelConfig,
) -> tuple[type[OpenAIServingTranscription], type[OpenAIServingTranslation]]:
    if not has_adapter(config):
        return _WithoutAdapter, OpenAIServingTranslation
    # A model that detects its language by itself cannot be told to write another.
    translates = bool(getattr(get_model_cls(config), "supported_languages", None))
    return SegmentServing, OpenAIServingTranslation if translates else _NoTranslation
