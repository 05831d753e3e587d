# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The steps behind the Makefile's targets."""

import argparse
from pathlib import Path

from . import checkout, series


def main() -> None:
    parser = argparse.ArgumentParser(prog="vllm_build", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("assemble", help=checkout.assemble.__doc__)
    commands.add_parser("patches", help=series.save_patches.__doc__)
    export = commands.add_parser("export", help=series.export.__doc__)
    export.add_argument("folder", type=Path)
    args = parser.parse_args()

    if args.command == "assemble":
        checkout.assemble()
    elif args.command == "patches":
        series.save_patches()
    else:
        series.export(args.folder.resolve())


if __name__ == "__main__":
    main()
