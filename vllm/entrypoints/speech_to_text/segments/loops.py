# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The released import path of `transcript.loops`."""

from .transcript.loops import ENGINE_DETECTION, LoopGuard

__all__ = ["ENGINE_DETECTION", "LoopGuard"]
