# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The `transcribe` subcommand. Its code is in `speech_to_text/command/`."""

import argparse
import sys
from typing import TYPE_CHECKING

from vllm.entrypoints.cli.types import CLISubcommand
from vllm.entrypoints.common.startup import VLLM_SUBCMD_PARSER_EPILOG

if TYPE_CHECKING:
    from vllm.utils.argparse_utils import FlexibleArgumentParser


class TranscribeSubcommand(CLISubcommand):
    name = "transcribe"

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.speech_to_text.command.run import main

        sys.exit(main(args))

    def subparser_init(
        self, subparsers: argparse._SubParsersAction
    ) -> "FlexibleArgumentParser":
        from vllm.entrypoints.speech_to_text.command import arguments

        parser = subparsers.add_parser(
            self.name,
            help="Transcribe files and folders, or convert saved transcripts.",
            description="Transcribe recordings with an engine of its own or with a "
            "server. Running it again does only what is missing.",
            usage="vllm transcribe INPUT... [--output-dir DIR] [options]",
        )
        arguments.add_arguments(parser)
        more = VLLM_SUBCMD_PARSER_EPILOG.format(subcmd=self.name)
        parser.epilog = f"{arguments.describe_own_arguments()}\n{more}"
        return parser


def cmd_init() -> list[CLISubcommand]:
    return [TranscribeSubcommand()]
