# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A released import path."""

from .._budget import TokenBudget

__all__ = ["TokenBudget"]
