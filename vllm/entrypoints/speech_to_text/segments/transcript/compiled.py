# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compiles the inner loops of word times with Numba.

Numba is slow to import, and many processes never time a word. So a module that uses
this one is imported only when it is needed.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

# Without Python's lock or checks for a zero divisor, and free to reorder a sum, the
# loops can use vector instructions.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # No folder can be written, as in a read-only container.
        return njit(function, **_OPTIONS)
