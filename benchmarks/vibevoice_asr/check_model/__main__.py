# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Checks a VibeVoice-ASR checkpoint on vLLM, and writes a report.

The checks are: agreement with Transformers; one pass, windows and drafts against each
other; error rates; and speed. The exit status is 0 if all pass, 1 if one fails, and 3
if one could not run. Flags that are not listed here go to `vllm serve`.
"""

import argparse
import importlib.metadata
import json
import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import openai
import regex as re

from vllm.transformers_utils.download_progress import DownloadProgress

from ..report import machine
from .checks import FAIL, NOT_RUN, PASS, Measurements, overall_verdict, run_checks
from .markdown import headline, write_report
from .recordings import DEMO, Recording, find_samples, is_miniature, load_recordings
from .runs import Endpoint, Runs
from .stages import measure_checkpoint, measure_server

_STATUS = {PASS: 0, FAIL: 1, NOT_RUN: 3}
_ARCHITECTURES = {"VibeVoiceForASRTraining", "VibeVoiceAsrForConditionalGeneration"}
# With more sequences, drafts leave a 24 GB card no room for an hour in one pass.
_SERVER_FLAGS = ["--max-num-seqs=32"]


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m {__package__}", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "--audio",
        type=Path,
        nargs="+",
        action="extend",
        help="Recordings, or folders of them. The reference for a.wav is a.json. "
        "The default is eight minutes of LibriSpeech, or the miniature's own clips.",
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("--model", default="microsoft/VibeVoice-ASR", help="A Hub name or a folder.")
    source("--url", help="A running server. Only its error rates are checked in full.")
    add("--api-key", help="The key for --url. The default is $OPENAI_API_KEY.")
    add("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    add("--max-wer", type=float, default=15, help="In percent. The default is 15.")
    add("--output-dir", type=Path, default=Path("build/check-model"))
    return parser


def _require_architecture(model: str) -> None:
    """Another kind of model is refused before its weights are downloaded."""
    path = Path(model, "config.json")
    if not path.parent.is_dir():
        path = Path(huggingface_hub.hf_hub_download(model, "config.json"))
    if _ARCHITECTURES.isdisjoint(
        json.loads(path.read_bytes()).get("architectures", [])
    ):
        raise ValueError(f"{model} is not VibeVoice-ASR, or is a Streaming checkpoint.")


def _measure_own(
    args: argparse.Namespace, flags: list[str], recordings: Sequence[Recording]
) -> Measurements:
    folder, name = Path(args.model), args.model
    if not folder.is_dir():
        folder = Path(
            huggingface_hub.snapshot_download(name, tqdm_class=DownloadProgress)
        )
        name += f", revision {folder.name[:8]}"
    # For the miniature, compiling would take longer than the whole check.
    flags = [*_SERVER_FLAGS, *["--enforce-eager"] * is_miniature(args.model), *flags]
    measured = measure_checkpoint(folder, args.dtype, flags, recordings)
    git = ["git", "-C", str(DEMO), "describe", "--always", "--dirty"]
    commit = subprocess.run(git, capture_output=True, text=True).stdout.strip()
    # Asking for the GPU's name takes memory on it, so this comes after the servers.
    host = machine()
    measured.facts = {
        "Model": f"{name}, in {args.dtype}",
        "Hardware": host["gpu"] or f"no GPU, {host['cores']} cores of {host['cpu']}",
        "Software": f"vLLM {importlib.metadata.version('vllm')} ({commit}), "
        f"torch {host['torch']}, Transformers {host['transformers']}",
        "Server flags": re.sub(r"--hf[-_]token[= ]\K\S+", "...", shlex.join(flags)),
        **measured.facts,
    }
    return measured


def _save_transcripts(runs: Runs, path: Path) -> None:
    content = {
        str(recording.path): {
            way: [turn.model_dump() for turn in run.turns] for way, run in ways.items()
        }
        for recording, ways in runs.items()
    }
    text = json.dumps(content, indent=1, ensure_ascii=False)
    path.write_text(text, "utf-8", "backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _make_parser()
    args, flags = parser.parse_known_args(argv)
    if args.url and flags:
        parser.error(f"With --url, give these to the server: {shlex.join(flags)}")
    report_path = args.output_dir / "report.md"
    try:
        args.output_dir.mkdir(parents=True, exist_ok=True)
        if args.url:
            key = args.api_key or os.getenv("OPENAI_API_KEY") or "none"
            endpoint = Endpoint(args.url, key)
            args.model = endpoint.checkpoint
        else:
            _require_architecture(args.model)
        given = args.audio or find_samples(args.model, args.output_dir)
        recordings = load_recordings(given)
        # An earlier report must not pass for that of a run which is stopped.
        report_path.unlink(missing_ok=True)
        if args.url:
            measured = measure_server(endpoint, recordings)
        else:
            measured = _measure_own(args, flags, recordings)
    except openai.AuthenticationError:
        parser.error("The server needs its key, in OPENAI_API_KEY or --api-key.")
    except (OSError, ValueError, openai.APIError) as error:
        parser.error(str(error))

    checks = run_checks(measured, args.max_wer / 100)
    report = write_report(checks, measured.runs, measured.facts)
    report_path.write_text(report, "utf-8")
    _save_transcripts(measured.runs, report_path.with_name("transcripts.json"))
    print(f"\n{report}\n{headline(checks)}. The report is in {report_path}.")
    return _STATUS[overall_verdict(checks)]


if __name__ == "__main__":
    # meeteval warns of each overlap, and Transformers of a length that is no limit.
    for name in ("preprocess", "error_rate", "transformers.generation"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # Leave by an exception, so that a server is stopped and frees the GPU.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
