# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The steps behind the Makefile's targets."""

import argparse
from pathlib import Path

from . import checkout, patch_lint, prepare, series, trial


def main() -> None:
    parser = argparse.ArgumentParser(prog="vllm_build", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("assemble", help=checkout.assemble.__doc__)
    commands.add_parser("prepare", help=prepare.prepare.__doc__)
    commands.add_parser("refresh", help=prepare.refresh.__doc__)
    lint = commands.add_parser("lint-patches", help=patch_lint.lint_patches.__doc__)
    lint.add_argument("checks", nargs="+", choices=patch_lint.CHECKS)
    commands.add_parser("patches", help=series.save_patches.__doc__)
    export = commands.add_parser("export", help=series.export.__doc__)
    export.add_argument("folder", type=Path)
    other = commands.add_parser("try-release", help=trial.try_release.__doc__)
    other.add_argument("version")
    commands.add_parser("port", help=trial.port.__doc__)
    args = parser.parse_args()

    if args.command == "assemble":
        checkout.assemble()
    elif args.command == "prepare":
        prepare.prepare()
    elif args.command == "refresh":
        prepare.refresh()
    elif args.command == "lint-patches":
        raise SystemExit("\n".join(patch_lint.lint_patches(args.checks)) or 0)
    elif args.command == "patches":
        series.save_patches()
    elif args.command == "export":
        series.export(args.folder.resolve())
    elif args.command == "try-release":
        raise SystemExit(trial.try_release(args.version))
    else:
        raise SystemExit(trial.port())


if __name__ == "__main__":
    main()
