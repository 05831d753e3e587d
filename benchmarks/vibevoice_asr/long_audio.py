# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What long recordings cost the API server, and whether it stays responsive.

With no --model, the checkpoint is the smallest there can be, so that little but
the front end is measured. Flags that are not listed here go to the server.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import openai
import psutil
from tqdm import tqdm

from benchmarks.audio_files import save

from . import report
from .harness import scripted
from .harness.audio import RATE, sound, user
from .harness.server import Server, serve
from .measure import peak_of
from .watch import tree_bytes

KINDS: dict[str, dict[str, Any]] = {
    "AAC": {"format": "adts", "codec": "aac", "layout": "stereo"},
    "WAV": {"codec": "pcm_s24le", "layout": "stereo", "piped": True},
}


def write_recording(path: Path, kind: str, minutes: int, seed: int) -> Path:
    """48 kHz stereo: one minute, over and over."""
    minute = save(sound(60 * RATE, seed), RATE, **KINDS[kind])
    repeated = minute[-60 * 288_000 :] if kind == "WAV" else minute
    with path.open("wb") as file:
        file.writelines([minute, *[repeated] * (minutes - 1)])
    return path


def transcriptions(client: openai.OpenAI, path: Path) -> None:
    with path.open("rb") as file:
        extra = {"max_completion_tokens": 1}
        client.audio.transcriptions.create(model="m", file=file, extra_body=extra)


def chat(client: openai.OpenAI, path: Path) -> None:
    messages = [user(path.read_bytes())]
    client.chat.completions.create(model="m", messages=messages, max_tokens=1)


def watch(server: Server, request: Callable[[], None]) -> report.Row:
    api = psutil.Process(server.process.pid)
    idle, idle_tree = api.memory_info().rss, tree_bytes(api.pid)

    def health_seconds() -> float:
        start = time.perf_counter()
        return time.perf_counter() - start if server.is_healthy() else float("inf")

    with (
        peak_of(lambda: api.memory_info().rss) as memory,
        peak_of(partial(tree_bytes, api.pid), interval=0.1) as tree,
        peak_of(health_seconds, interval=0.25) as health,
    ):
        cpu, start, status = sum(api.cpu_times()[:2]), time.perf_counter(), 200
        try:
            request()
        except openai.APIStatusError as error:
            status = error.status_code
        seconds = time.perf_counter() - start
    return {
        "status": status,
        "seconds": seconds,
        "front-end CPU s": sum(api.cpu_times()[:2]) - cpu,
        "front-end MB": (memory.value - idle) / 1e6,
        "all processes MB": (tree.value - idle_tree) / 1e6,
        "slowest /health s": health.value,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model")
    parser.add_argument("--minutes", type=int, nargs="+", default=[6, 60])
    parser.add_argument(
        "--cap-mb", type=int, default=1500, help="what the API server may add to idle"
    )
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/long"))
    args, flags = parser.parse_known_args()
    routes = [(transcriptions, "AAC"), (chat, "AAC"), (transcriptions, "WAV")]
    runs = [
        (route, kind, minutes) for minutes in args.minutes for route, kind in routes
    ]

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        model = args.model or scripted.save(Path(scratch, "model"))
        with serve(model, "--enforce-eager", "--served-model-name=m", *flags) as server:
            for route, kind in routes:
                route(server.client, write_recording(Path(scratch, "a"), kind, 1, 0))
            api = psutil.Process(server.process.pid)
            cap = api.memory_info().data + args.cap_mb * 10**6
            api.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            for seed, (route, kind, minutes) in enumerate(tqdm(runs), 1):
                path = write_recording(Path(scratch, "a"), kind, minutes, seed)
                row = {
                    "case": f"{minutes} min",
                    "contender": f"{route.__name__}, {kind}",
                    "file MB": path.stat().st_size / 1e6,
                }
                rows.append(row | watch(server, partial(route, server.client, path)))
    plotted = ["front-end CPU s", "front-end MB", "slowest /health s"]
    report.write(args.output, rows, plotted, cap_mb=args.cap_mb)


if __name__ == "__main__":
    main()
