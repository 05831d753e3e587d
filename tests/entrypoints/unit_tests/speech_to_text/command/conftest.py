# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
import shlex
from typing import NamedTuple

import pytest

from vllm.entrypoints.speech_to_text.command import arguments, run
from vllm.utils.argparse_utils import FlexibleArgumentParser


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture()
def should_do_global_cleanup_after_test():
    return False


@pytest.fixture(scope="package")
def parser():
    parser = FlexibleArgumentParser()
    arguments.add_arguments(parser)
    return parser


@pytest.fixture
def command(parser, tmp_path, monkeypatch, capfd):
    """Runs the command in this process, with a temporary working folder."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        stdout = os.dup(1)
        try:
            status = run.main(parser.parse_args(shlex.split(line)))
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        return Ran(status, *capfd.readouterr())

    return command
