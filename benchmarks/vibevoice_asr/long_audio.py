# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What long recordings cost in engine steps and in the API server's memory.

The checkpoint is tiny, and writes an ordinary meeting's tokens. It cannot hear where
a window ends, so the server stops it one segment later. One pass is stopped at its
first token, because the memory has peaked by then. Flags that are not listed here go
to the server.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import soundfile
from tqdm import tqdm

from benchmarks.audio_files import save

from . import report
from .harness import sized
from .harness.answers import make_segments
from .harness.audio import RATE, sound, user
from .harness.server import Server, serve
from .measure import peak_of

_WINDOW_S = 300
_STEREO: dict[str, dict[str, Any]] = {
    "AAC": {"format": "adts", "codec": "aac"},
    "WAV": {"codec": "pcm_s24le", "piped": True},
}
_COUNTERS = {
    "output tokens": "vllm:generation_tokens_total",
    "engine steps": "vllm:iteration_tokens_total_count",
}


class _Run(NamedTuple):
    name: str
    minutes: int
    request: Callable[[Server, Path], None]
    write: Callable[[Path, int, int], None]
    """Makes the recording, given its minutes and a seed."""


def write_minutes(path: Path, minutes: int, seed: int) -> None:
    """24 kHz mono WAV. No two windows are alike, so none is served from a cache."""
    minute, rng = sound(60 * RATE, seed), np.random.default_rng(seed)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16", format="WAV") as file:
        for _ in range(minutes):
            file.write(np.roll(minute, rng.integers(len(minute))))


def _write_stereo(kind: str, path: Path, minutes: int, seed: int) -> None:
    """48 kHz stereo: one minute, over and over."""
    minute = save(sound(60 * RATE, seed), RATE, layout="stereo", **_STEREO[kind])
    repeated = minute[-60 * 288_000 :] if kind == "WAV" else minute
    with path.open("wb") as file:
        file.writelines([minute, *[repeated] * (minutes - 1)])


def _transcribe(server: Server, path: Path, **fields: int) -> Any:
    with path.open("rb") as file:
        return server.client.audio.transcriptions.with_raw_response.create(
            model="m", file=file, response_format="diarized_json", extra_body=fields
        ).http_response.json()


def _in_windows(server: Server, path: Path) -> None:
    answer = _transcribe(server, path, window_seconds=_WINDOW_S)
    if answer["finish_reason"] != "stop":
        raise RuntimeError(answer["warnings"])


def _in_one_pass(server: Server, path: Path) -> None:
    _transcribe(server, path, max_completion_tokens=1)


def _chat(server: Server, path: Path) -> None:
    messages = [user(path.read_bytes())]
    server.client.chat.completions.create(model="m", messages=messages, max_tokens=1)


def _watch(server: Server, request: Callable[[], None], idle_bytes: int) -> report.Row:
    api = psutil.Process(server.process.pid)

    def health_seconds() -> float:
        start = time.perf_counter()
        return time.perf_counter() - start if server.is_healthy() else float("inf")

    before = {key: server.metric(name) for key, name in _COUNTERS.items()}
    with (
        peak_of(lambda: api.memory_info().rss) as memory,
        peak_of(health_seconds, interval=0.25) as health,
    ):
        request()
    return {
        **{key: server.metric(name) - before[key] for key, name in _COUNTERS.items()},
        "API server MB": (memory.value - idle_bytes) / 1e6,
        "slowest /health s": health.value,
    }


def _measure(
    model: Path, runs: Sequence[_Run], cap_mb: int, flags: Sequence[str]
) -> Iterator[report.Row]:
    path = model.with_name("recording")
    flags = ["--enforce-eager", "--dtype=float32", "--served-model-name=m", *flags]
    with serve(model, *flags, env={"VLLM_TRANSCRIPTION_VOICE_MODEL": ""}) as server:
        for run in runs:
            run.write(path, 1, 0)
            run.request(server, path)
        api = psutil.Process(server.process.pid)
        idle = api.memory_info()
        cap = idle.data + cap_mb * 10**6
        api.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        for seed, run in enumerate(tqdm(runs), 1):
            run.write(path, run.minutes, seed)
            yield {
                "case": f"{run.minutes} min",
                "contender": run.name,
                "file MB": path.stat().st_size / 1e6,
                **_watch(server, partial(run.request, server, path), idle.rss),
            }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--minutes", type=int, default=60)
    add("--longer", type=int, default=3, help="a further recording is so many times it")
    add("--cap-mb", type=int, default=1500, help="what the API server may add to idle")
    add("--output", type=Path, default=Path("build/benchmarks/long_audio"))
    args, flags = parser.parse_known_args(argv)
    aac, wav = (partial(_write_stereo, kind) for kind in _STEREO)
    in_windows = [
        _Run("windows, mono WAV", minutes, _in_windows, write_minutes)
        for minutes in (args.minutes, args.minutes * args.longer)
    ]
    whole = [
        _Run("one pass, AAC", args.minutes, _in_one_pass, aac),
        _Run("one pass, 24-bit WAV", args.minutes, _in_one_pass, wav),
        _Run("Chat, AAC", args.minutes, _chat, aac),
    ]

    rows: list[report.Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        sized.tiny(make_segments(_WINDOW_S)).save(model := Path(scratch, "model"))
        # A server for each, because windows leave memory behind that would count again.
        for runs in in_windows, whole:
            rows += _measure(model, runs, args.cap_mb, flags)
    report.write(args.output, rows, ["API server MB"], cap_mb=args.cap_mb)


if __name__ == "__main__":
    main()
