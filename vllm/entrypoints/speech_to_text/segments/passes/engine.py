# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A released import path."""

from .._engine import FULL_QUEUE_WAIT_S, Engine, Generate, Inputs, Outputs, Resume

__all__ = ["FULL_QUEUE_WAIT_S", "Engine", "Generate", "Inputs", "Outputs", "Resume"]
