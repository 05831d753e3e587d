# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rebuilds the miniature checkpoint: `python -m demo.training`."""

import argparse
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

from .recipe import Recipe, train

_ROOT = Path(__file__).parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m demo.training",
        description="Trains the miniature checkpoint on one CPU thread.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--output", type=Path, default=_ROOT / "demo/miniature", help="the checkpoint"
    )
    parser.add_argument(
        "--work", type=Path, default=_ROOT / "build/miniature", help="saved progress"
    )
    for name, default in asdict(Recipe()).items():
        words = name.split("_")
        option = "--" + "-".join(words)
        parser.add_argument(option, type=int, default=default, help=" ".join(words))
    settings = vars(parser.parse_args())
    work, output = settings.pop("work"), settings.pop("output")

    # Sums, and so the weights, would depend on the number of threads.
    torch.set_num_threads(1)
    # Sharp attention yields many subnormal numbers, on which CPUs are slow.
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", "The value of the smallest subnormal")
    train(Recipe(**settings), work, output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
