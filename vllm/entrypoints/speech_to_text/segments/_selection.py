# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Says which models get their transcripts from this package, and in which way.

Every transcription server imports this, so it must need no optional package.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from vllm.config import ModelConfig, VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces_live import SupportsLiveTranscription
from vllm.model_executor.models.interfaces_segments import SupportsSegmentTranscription

from ..transcription.serving import OpenAIServingTranscription
from ..translation.serving import OpenAIServingTranslation

if TYPE_CHECKING:
    from ._source import SegmentSource


def find_source(
    model_config: ModelConfig,
) -> "Callable[[VllmConfig, EngineClient | None], SegmentSource] | None":
    """The model's `SegmentSource` class, or `None` if it does not write segments."""
    model_cls = get_model_cls(model_config)
    if isinstance(model_cls, SupportsLiveTranscription):
        from .live._source import LiveSource

        return LiveSource
    if isinstance(model_cls, SupportsSegmentTranscription):
        from .passes._source import PassSource

        return PassSource
    return None


def get_serving_classes(
    model_config: ModelConfig,
) -> tuple[type[OpenAIServingTranscription], type[OpenAIServingTranslation]]:
    """The handlers of a model's transcriptions and of its translations."""
    if find_source(model_config):
        from .serving import SegmentServing, _NoTranslation

        return SegmentServing, _NoTranslation
    return OpenAIServingTranscription, OpenAIServingTranslation
