# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rebuilds the streaming miniature: `python -m demo.training.streaming`."""

from ..command import run
from .recipe import Recipe, train

if __name__ == "__main__":
    run("demo.training.streaming", "miniature-streaming", Recipe, train)
