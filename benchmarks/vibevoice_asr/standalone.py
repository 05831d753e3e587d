# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Loads the encoder by its path, so that vLLM need not be installed."""

import importlib.util
from pathlib import Path
from types import ModuleType


def _load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_MODELS = Path(__file__).parents[2] / "vllm" / "model_executor" / "models"
encoder_module = _load(_MODELS / "vibevoice_asr_encoder.py")
