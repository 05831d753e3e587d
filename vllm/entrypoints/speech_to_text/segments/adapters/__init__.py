# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One adapter for each model that this package serves.

An adapter is a module here with two names. `ARCHITECTURE` is the name of the model's
class. `make_source(vllm_config, engine_client)` returns its `SegmentSource`.
"""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from vllm.config import ModelConfig, VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.model_executor.model_loader import get_model_cls

from ..decoding.source import SegmentSource

DIARIZED = "any model on vLLM's diarized hooks"


def _find(config: ModelConfig) -> ModuleType | None:
    modules = (import_module(f"{__name__}.{m.name}") for m in iter_modules(__path__))
    adapters = {module.ARCHITECTURE: module for module in modules}
    model_cls = get_model_cls(config)
    is_diarized = getattr(model_cls, "supports_diarized_transcription", False)
    return adapters.get(model_cls.__name__, adapters[DIARIZED] if is_diarized else None)


def has_adapter(config: ModelConfig) -> bool:
    return _find(config) is not None


def require_adapter(config: ModelConfig) -> ModuleType:
    """It needs no engine, so a wrong model can be refused before one starts."""
    if adapter := _find(config):
        return adapter
    raise ValueError(
        f"{config.model} ({config.architecture}) has no adapter for timed transcripts. "
        "Use VibeVoice-ASR, Whisper, or a model that gives diarized_json."
    )


def make_source(config: VllmConfig, client: EngineClient | None) -> SegmentSource:
    return require_adapter(config.model_config).make_source(config, client)
