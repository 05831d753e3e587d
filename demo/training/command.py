# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command line that trains a checkpoint."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

_ROOT = Path(__file__).parents[2]


def run(
    module: str,
    checkpoint: str,
    recipe: type,
    train: Callable[[Any, Path, Path], object],
) -> None:
    """Each field of the dataclass `recipe` is an option."""
    parser = argparse.ArgumentParser(
        prog=f"python -m {module}",
        description=f"Trains demo/{checkpoint} on one CPU thread.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=_ROOT / "demo" / checkpoint,
        help="the checkpoint",
    )
    parser.add_argument(
        "--work", type=Path, default=_ROOT / "build" / checkpoint, help="saved progress"
    )
    for name, default in asdict(recipe()).items():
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
    train(recipe(**settings), work, output)
    print(f"Wrote {output}")
