# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rebuilds the miniature checkpoint: `python -m demo.training`."""

from .command import run
from .recipe import Recipe, train


def main() -> None:
    run("demo.training", "miniature", Recipe, train)


if __name__ == "__main__":
    main()
