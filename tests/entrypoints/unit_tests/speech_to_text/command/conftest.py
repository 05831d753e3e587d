# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
import shlex
from contextlib import asynccontextmanager
from typing import NamedTuple

import pytest

from vllm.entrypoints.speech_to_text.command import arguments, backends, engine, run
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.utils.argparse_utils import FlexibleArgumentParser

from . import stand_in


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


@pytest.fixture
def requests():
    """The fields of each run that has started the stand-in."""
    return []


@pytest.fixture
def made(command, monkeypatch, requests):
    """The names of the recordings that were transcribed. `in/talk.wav` is there."""
    made = []

    @asynccontextmanager
    async def own_engine(args, fields):
        requests.append(fields)

        @asynccontextmanager
        async def transcribe(order):
            made.append(order.path.name)
            with order.path.open("rb") as file:
                yield SavedTranscript.from_dict(stand_in.answer(file, fields))

        async def check_running():
            pass

        yield backends.Backend(transcribe, check_running, 4, args.model or "default")

    monkeypatch.setattr(engine, "connect", own_engine)
    stand_in.record("in/talk.wav")
    return made
