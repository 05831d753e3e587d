# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Loads the encoder's package by its path, so that vLLM need not be installed."""

import importlib.util
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType


def _load(package: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(package.name, package / "__init__.py")
    assert spec is not None and spec.loader is not None
    # Its relative imports look it up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_kernels() -> None:
    """Give the encoder vLLM's native CPU ops, if vLLM is installed."""
    with suppress(ImportError):
        from vllm.platforms import current_platform

        if current_platform.is_cpu():
            current_platform.import_kernels()


_MODELS = Path(__file__).parents[2] / "vllm" / "model_executor" / "models"
encoder_module = _load(_MODELS / "vibevoice_asr_encoder")
