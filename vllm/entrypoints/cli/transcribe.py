# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The `transcribe` subcommand. Its code is in `speech_to_text/command/`."""

import argparse
import gc
import logging
import sys
from typing import Any

from vllm.entrypoints.cli.types import CLISubcommand
from vllm.entrypoints.speech_to_text.command import arguments, run
from vllm.utils.argparse_utils import FlexibleArgumentParser

_ENGINE_HELP = """vLLM's engine flags work too:
  vllm transcribe --help=all            lists them all
  vllm transcribe --help=ModelConfig    lists a section
  vllm transcribe --help=max-model-len  explains a flag"""


def _add_parser(subparsers: argparse._SubParsersAction, **how: Any) -> Any:
    return subparsers.add_parser(
        TranscribeSubcommand.name,
        help="Transcribe files and folders, or convert saved transcripts.",
        description="Transcribe recordings with an engine of its own or with a "
        "server.\nRunning it again does only what is missing.",
        usage="vllm transcribe INPUT... [--output-dir DIR] [options]",
        epilog=_ENGINE_HELP,
        **how,
    )


class TranscribeSubcommand(CLISubcommand):
    """The command with the engine's flags, which take seconds to import."""

    name = "transcribe"

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.speech_to_text.command import engine_flags

        if args.url and (flags := " ".join(engine_flags.get_engine_flags(args))):
            sys.exit(run.refuse(f"With --url, give these to the server: {flags}"))
        sys.exit(run.main(args))

    def subparser_init(
        self, subparsers: argparse._SubParsersAction
    ) -> FlexibleArgumentParser:
        from vllm.entrypoints.speech_to_text.command import engine_flags

        parser = _add_parser(subparsers)
        arguments.add_own_arguments(parser)
        return engine_flags.add_engine_flags(parser)


def maybe_run_without_engine_flags() -> None:
    """Run the command and exit, unless it has a flag that is not plainly its own."""
    parser = FlexibleArgumentParser(prog="vllm")
    subparsers = parser.add_subparsers(parser_class=argparse.ArgumentParser)
    own = _add_parser(subparsers, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_arguments(own)
    for word in sys.argv[2:]:
        flag = word.partition("=")[0].replace("_", "-")
        is_unknown = flag.startswith("-") and flag not in own._option_string_actions
        if (is_unknown and word != "-") or word.startswith("--help="):
            return
    # What is loaded by now stays, and each search of it for garbage would take 0.2 s.
    gc.freeze()
    logging.getLogger("vllm").setLevel(logging.ERROR)
    sys.exit(run.main(parser.parse_args()))


def cmd_init() -> list[CLISubcommand]:
    return [TranscribeSubcommand()]
