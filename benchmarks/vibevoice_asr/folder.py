# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures `vllm transcribe` on a folder of short clips, with the miniature.

    python -m benchmarks.vibevoice_asr.folder speed    # 200 clips, and one at a time
    python -m benchmarks.vibevoice_asr.folder memory   # 10,000 clips, and 1,000

Further flags go to the command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile

from .harness.server import CPU_ENV
from .watch import tree_bytes

_DEMO = Path(__file__).resolve().parents[2] / "demo"


class _Run(NamedTuple):
    seconds: float
    """From the first line of progress to the summary."""
    seconds_with_start: float
    peak_bytes: int
    transcripts: dict[str, str]


def _write_clips(folder: Path, pattern: str, count: int) -> None:
    """Each gets its own faint noise, so that no cache can serve it."""
    clips = [soundfile.read(path) for path in sorted(_DEMO.glob(f"heldout/{pattern}"))]
    rng = np.random.default_rng(0)
    for number in range(count):
        audio, rate = clips[number % len(clips)]
        soundfile.write(
            folder / f"{number}.wav", audio + rng.normal(0, 1e-4, len(audio)), rate
        )


def _peak_bytes(process: subprocess.Popen[str]) -> int:
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, tree_bytes(process.pid))
        time.sleep(0.5)
    return peak


def _run(pattern: str, count: int, flags: Sequence[str]) -> _Run:
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as watcher:
        _write_clips(folder := Path(name), pattern, count)
        command = [str(Path(sys.executable).with_name("vllm")), "transcribe", name]
        command += ["-o", name, "--model", str(_DEMO / "miniature"), "--enforce-eager"]
        env = {**CPU_ENV, "VLLM_NO_USAGE_STATS": "1", **os.environ}
        launched, times = time.perf_counter(), []
        process = subprocess.Popen(
            [*command, *flags], stderr=subprocess.PIPE, text=True, env=env
        )
        peak = watcher.submit(_peak_bytes, process)
        for line in process.stderr or ():
            print(line, end="", file=sys.stderr)
            times += [time.perf_counter()] * (" of audio" in line)
        if process.wait():
            raise RuntimeError("vllm transcribe failed.")
        texts = {path.name: path.read_text() for path in folder.glob("*.txt")}
        return _Run(times[-1] - times[0], times[-1] - launched, peak.result(), texts)


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("measure", choices=["speed", "memory"])
    args, flags = parser.parse_known_args()
    if args.measure == "speed":
        ours = _run("turns-[123]?.flac", 200, flags)
        peer = _run("turns-[123]?.flac", 200, [*flags, "--max-inflight=1"])
        for label, run in (("All at once", ours), ("One at a time", peer)):
            whole = run.seconds_with_start
            print(f"{label}: {run.seconds:.1f} s, or {whole:.1f} s with the start")
        print(f"Ratio: {peer.seconds / ours.seconds:.2f}")
        same = len(ours.transcripts.items() & peer.transcripts.items())
        print(f"Equal transcripts: {same} of {len(peer.transcripts)}")
    else:
        few, many = (_run("turns-1?.flac", n, flags).peak_bytes for n in (1000, 10_000))
        print(f"1,000 files: {few / 1e6:.0f} MB. 10,000 files: {many / 1e6:.0f} MB")
        print(f"Ratio: {many / few:.2f}")


if __name__ == "__main__":
    _main()
