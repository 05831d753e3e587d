# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Loads the encoder's package by its path, so that vLLM need not be installed."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def _load_encoder(package: Path) -> ModuleType:
    name = "vibevoice_asr"
    spec = importlib.util.spec_from_file_location(name, package / "__init__.py")
    assert spec is not None and spec.loader is not None
    # Its relative imports look it up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return importlib.import_module(f"{name}.encoder")


def load_with_triton(name: str) -> ModuleType:
    """A module of the package that needs Triton.

    Such a module takes Triton from `vllm.triton_utils`. That needs vLLM, and gives
    only a placeholder where there is no GPU, so a substitute serves the import.
    """
    import triton

    substitute = ModuleType("vllm.triton_utils")
    vars(substitute).update(triton=triton, tl=triton.language)
    original = sys.modules.get(substitute.__name__)
    sys.modules[substitute.__name__] = substitute
    try:
        return importlib.import_module(f"{encoder_module.__name__}.{name}")
    finally:
        del sys.modules[substitute.__name__]
        if original is not None:
            sys.modules[substitute.__name__] = original


_MODELS = Path(__file__).parents[3] / "vllm" / "model_executor" / "models"
encoder_module = _load_encoder(_MODELS / "vibevoice_asr")
