# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs benchmarks one after another, and writes their tables into one report.

A benchmark that fails is reported, and the rest still run. Those on human speech take
it from the folder that VIBEVOICE_SHARED_FILES names.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from . import report

_SHARED = '"${VIBEVOICE_SHARED_FILES:?}"'
_READINGS = f"--readings {_SHARED}/speech/dr[5-8]*.flac"

# name: a module in benchmarks/ and its arguments, as a shell reads them
SPEED = {
    "recording": (
        "vibevoice_asr.serving --parts long --layers 2 --repeats 2 --once generate"
    ),
    "clips": "vibevoice_asr.serving --parts clips --repeats 2",
    "stall": "vibevoice_asr.serving --parts stall --repeats 1",
    "encoder": (
        "vibevoice_asr.encoder --one-dtype --peers compiled --seconds 2 30 --clips 0"
    ),
    "front-end": "vibevoice_asr.front_end",
    "long-audio": "vibevoice_asr.long_audio",
    "linking": f"vibevoice_asr.speakers {_SHARED}/voices --parts cost",
    "aligner": f"vibevoice_asr.word_times {_READINGS} --rooms Clean",
    "live": "vibevoice_asr.live",
    "drafts": "vibevoice_asr.drafts_replay",
    "start-up": "vibevoice_asr.command_startup",
    "llama-cpp": "vibevoice_asr.llama_cpp",
    "whisper": "vibevoice_asr.whisper",
}
# Their figures do not depend on the machine's speed, or have a page of their own.
ON_REQUEST = {
    "speakers": f"vibevoice_asr.speakers {_SHARED}/voices",
    "word-times": f"vibevoice_asr.word_times {_READINGS}",
    "talk-show": f"vibevoice_asr.word_times {_SHARED}/audio/chat-69s-stereo.mp3",
    "gpu-traffic": "vibevoice_asr.encoder_traffic",
    "dummy-audio": "audio_dummy_startup --output build/benchmarks/dummy_audio.json",
}


def _describe_machine() -> str:
    memory = f"{psutil.virtual_memory().total / 1e9:.0f} GB"
    facts = {**report.machine(), "memory": memory, "vllm": version("vllm")}
    return "".join(f"- {key}: {value or 'none'}\n" for key, value in facts.items())


def run(name: str, command: str, log_path: Path) -> tuple[str, bool]:
    """A benchmark's section of the report, and whether it ran to its end."""
    print(f"Running {name}, with its progress in {log_path}", file=sys.stderr)
    start = time.monotonic()
    with log_path.open("w") as log:
        done = subprocess.run(
            f"{shlex.quote(sys.executable)} -m benchmarks.{command}",
            shell=True,
            env={**os.environ, "VLLM_LOGGING_STREAM": "ext://sys.stderr"},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
    took = f"`python -m benchmarks.{command}` took {time.monotonic() - start:.0f} s."
    parts = [f"## {name}", took, done.stdout.strip()]
    if done.returncode:
        end = log_path.read_text(errors="replace")[-1500:].strip()
        parts += [f"**It failed with status {done.returncode}.**", f"```\n{end}\n```"]
    return "\n\n".join(filter(None, parts)) + "\n", not done.returncode


def main(argv: list[str] | None = None) -> int:
    commands = SPEED | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=commands, default=SPEED, help="default: all timed")
    add("--output", type=Path, default=Path("build/benchmarks/report.md"))
    args = parser.parse_args(argv)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    text, failed = f"# Benchmarks\n\n{_describe_machine()}", []
    for name in args.only:
        section, ended = run(name, commands[name], args.output.with_name(f"{name}.log"))
        print(section, flush=True)
        args.output.write_text(text := f"{text}\n{section}")
        if not ended:
            failed.append(name)
    print(f"Wrote {args.output}. Failed: {', '.join(failed) or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
