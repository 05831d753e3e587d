# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command line of the demos."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import openai

from benchmarks.vibevoice_asr.harness.server import Server, serve

_SAMPLE = Path(__file__).with_name("sample.wav")
_LIMITS = """\
This is the miniature checkpoint. It knows only 20 words in three synthetic voices,
and says nothing about the real model's accuracy. To make a clip that it knows:
"""


def parse_arguments(
    miniature: Path,
    notice: str,
    prog: str,
    description: str | None,
    parents: Sequence[argparse.ArgumentParser] = (),
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=prog, description=description, parents=parents
    )
    parser.add_argument("--audio", type=Path, default=_SAMPLE)
    parser.add_argument("--model", default=str(miniature))
    args = parser.parse_args()
    if not args.audio.is_file():
        parser.error(f"{args.audio} is not a file")
    if Path(args.model).resolve() == miniature.resolve():
        print(_LIMITS + notice, flush=True)
    return args


def run(
    show: Callable[[Server, str, Path], None],
    miniature: Path,
    notice: str,
    *,
    prog: str,
    description: str | None,
    parents: Sequence[argparse.ArgumentParser] = (),
) -> None:
    """Start a server for `show`, which also gets the model's name and the recording."""
    args = parse_arguments(miniature, notice, prog, description, parents)
    # Leave by an exception, so that the server is stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print("Starting vllm serve. This takes half a minute or more.", flush=True)
    try:
        # For one recording, compiling would take longer than it saves.
        with serve(args.model, "--enforce-eager") as server:
            print(f"\n{args.audio.name}")
            show(server, args.model, args.audio)
    except (RuntimeError, openai.APIError) as error:
        sys.exit(str(error))
