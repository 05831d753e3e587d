# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoder's package, with vLLM's native CPU ops where vLLM is installed."""

from contextlib import suppress
from importlib import import_module

from .harness.encoder import encoder_module

__all__ = ["encoder_module", "load_kernels", "native"]

native = import_module(f"{encoder_module.__name__}.native")


def load_kernels() -> None:
    """Load the ops that `native.NativeForward` runs, if vLLM is installed."""
    with suppress(ImportError):
        from vllm.platforms import current_platform

        if current_platform.is_cpu():
            current_platform.import_kernels()
