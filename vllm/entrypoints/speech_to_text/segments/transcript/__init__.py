# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Steps over words and segments. They know neither the engine nor HTTP."""

from .builder import FinishReason, TextDelta, Transcript

__all__ = ["FinishReason", "TextDelta", "Transcript"]
