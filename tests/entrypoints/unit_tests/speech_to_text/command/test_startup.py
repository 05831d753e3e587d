# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command imports, and when it needs the engine's flags."""

import gc
import json
import logging
import shlex
import subprocess
import sys

import pytest

from vllm.entrypoints.cli import transcribe
from vllm.entrypoints.speech_to_text.command import engine_flags, run
from vllm.entrypoints.speech_to_text.segments.saved import FORMATS
from vllm.utils.argparse_utils import FlexibleArgumentParser

from . import stand_in
from .test_remote import is_written
from .test_remote import mock as mock

# Each of these takes from a tenth to three times as long to import as torch does.
HEAVY = {
    "fastapi",
    "numba",
    "openai",
    "scipy",
    "torch._dynamo",
    "transformers",
    "vllm.config",
    "vllm.multimodal",
}


def run_and_list_heavy(*flags):
    """What the command prints, and the heavy modules that it has loaded by its end."""
    code = f"""
import atexit, sys
from vllm.entrypoints.cli.main import main
atexit.register(lambda: print("Loaded:", *{HEAVY} & set(sys.modules), file=sys.stderr))
main()
"""
    command = [sys.executable, "-P", "-c", code, "transcribe", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr.split("Loaded:")[1].split()


def test_help_loads_nothing_heavy():
    text, heavy = run_and_list_heavy("--help")
    assert heavy == []
    for flag in ("--url", "--hotwords", "--temperature", "--model", "--help=all"):
        assert flag in text


def test_converting_to_every_format_loads_nothing_heavy(tmp_path):
    stand_in.record(tmp_path / "talk.wav")
    saved, out = tmp_path / "talk.json", tmp_path / "out"
    saved.write_text(json.dumps(stand_in.answer(tmp_path / "talk.wav")))
    flags = [saved, "-o", out, "--formats", *FORMATS]
    _, heavy = run_and_list_heavy(*flags)
    assert heavy == []
    assert {path.suffix[1:] for path in out.glob("talk.*")} == set(FORMATS)


def test_a_server_needs_only_its_client(mock):
    flags = "in -o out --model served --hotwords Ada --known-speakers Ada=in/talk.wav"
    _, heavy = run_and_list_heavy(*flags.split(), "--url", mock.url)
    assert heavy == ["openai"]
    assert is_written()


@pytest.fixture
def parse_early(monkeypatch):
    """The flags as they are read without the engine's, or None if they need those."""
    monkeypatch.setattr(run, "main", lambda args: args)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(logging.getLogger("vllm"), "setLevel", lambda level: None)

    def parse(line):
        monkeypatch.setattr(sys, "argv", ["vllm", "transcribe", *shlex.split(line)])
        try:
            transcribe.maybe_run_without_engine_flags()
        except SystemExit as exit:
            return exit.code

    return parse


@pytest.fixture(scope="module")
def whole_parser():
    parser = FlexibleArgumentParser()
    transcribe.TranscribeSubcommand().subparser_init(parser.add_subparsers())
    return parser


@pytest.mark.parametrize(
    "line",
    [
        "a.wav",
        "serve --model a/b --seed 3 --top_p=0.5",
        "--max_line_width 30 --no-speaker-labels --files-from - -o out",
        "a.wav --rename 0=Ada 1=Grace_H --prompt='Q3: a=b' --formats srt json",
    ],
)
def test_the_engines_defaults_complete_the_own_flags(parse_early, whole_parser, line):
    args = parse_early(line)
    engine_flags.add_engine_flags(FlexibleArgumentParser()).parse_args([], args)
    assert args == whole_parser.parse_args(["transcribe", *shlex.split(line)])
    assert engine_flags.get_engine_flags(args) == []


@pytest.mark.parametrize(
    "flags",
    [
        "--max-model-len 4096",
        "-tp 2",
        "-O1",
        "--log-level INFO",
        "--speculative-config.method prediction",
        """'--speculative-config={"method": "prediction"}'""",
        "--config flags.yaml",
        "--output out",
        "--formatts srt",
        "--help=all",
    ],
)
def test_any_other_flag_is_left_to_vllms_parser(parse_early, flags):
    assert parse_early(f"a.wav {flags}") is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--top-p 2", "top_p must be in (0, 1]"),
        ("--max-speakers 0", "max_speakers must be greater"),
        (f"--known-speakers {'A' * 65}=in/talk.wav", "1 to 64 characters"),
    ],
)
def test_a_wrong_value_is_refused_before_a_server_is_asked(mock, flags, cause):
    ran = mock.run(flags)
    assert ran.status == 2 and cause in ran.err and not mock.seen
