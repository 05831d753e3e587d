# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The API server's CPU time for a whole request, beside that of `ffmpeg`.

The engine answers at once, with an answer of the real model's shape. The recording is
a stereo talk show from the folder in VIBEVOICE_SHARED_FILES, over and over.
"""

import argparse
import os
import resource
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from .harness import answers
from .harness.instant import BUSY, InstantServer, serve_instantly
from .report import Spread, as_markdown

SPEECH, VOICE_MODEL = "audio/chat-69s-stereo.mp3", "voices/campplus.onnx"
FOLDER = Path("build/benchmarks/front_end")
# name: the extension, and how FFmpeg encodes it
CODECS = {
    "MP3": ("mp3", "-c:a libmp3lame -ar 44100 -b:a 128k"),
    "AAC": ("m4a", "-c:a aac -ar 44100 -b:a 128k"),
    "Opus": ("opus", "-c:a libopus -ar 48000 -b:a 64k"),
}
SUBTITLES = {"response_format": "srt"}
WORDS = {"response_format": "diarized_json", "timestamp_granularities[]": "word"}
# name: the codec, the request's fields, and the outputs in an engine's step
CASES: dict[str, tuple[str, dict[str, Any], int]] = {
    **{f"{codec}, subtitles": (codec, SUBTITLES, BUSY) for codec in CODECS},
    "AAC, JSON with words": ("AAC", WORDS, BUSY),
    "AAC, subtitles, one output a step": ("AAC", SUBTITLES, 1),
    "AAC, subtitles, in windows": ("AAC", {**SUBTITLES, "window_seconds": 300}, BUSY),
}
# For throughput, so many clients send so many files in all.
CLIENTS, FILES = 4, 12
TO_MONO = ("-ac", 1, "-ar", 24_000, "-f", "f32le")

_numbers = count()


def shared(name: str) -> Path:
    return Path(os.environ["VIBEVOICE_SHARED_FILES"], name)


def ffmpeg(*arguments: Any) -> float:
    """Run it, and return its CPU-seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["ffmpeg", "-v", "fatal", "-y", *map(str, arguments)], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def make_recording(codec: str, minutes: int) -> Path:
    """One minute is encoded, and its packets are repeated. Later runs reuse it."""
    extension, settings = CODECS[codec]
    if not (path := FOLDER / f"{minutes}.{extension}").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        minute, whole = path.with_stem("minute"), path.with_stem("unfinished")
        ffmpeg("-t", 60, "-i", shared(SPEECH), *settings.split(), minute)
        ffmpeg(
            "-stream_loop",
            minutes,
            "-i",
            minute,
            "-t",
            60 * minutes,
            "-c",
            "copy",
            whole,
        )
        whole.rename(path)
    return path


def transcribe(server: InstantServer, path: Path, fields: dict[str, Any]) -> None:
    # Each request skips one more sample, so that none is in the processor's cache.
    fields = {**fields, "start": next(_numbers) / 24_000}
    with path.open("rb") as file, server.client as client:
        url = "/v1/audio/transcriptions"
        response = client.post(url, data=fields, files={"file": file})
    warnings = response.raise_for_status().headers.get("x-transcription-warnings")
    if warnings:
        raise RuntimeError(f"The request ended with the warnings {warnings}.")


def print_costs(server: InstantServer, minutes: int, repeats: int) -> None:
    rows = []
    for name, (codec, fields, step_size) in CASES.items():
        server.step_size.value = step_size
        path, runs = make_recording(codec, minutes), []
        for _ in range(repeats):
            peer = ffmpeg("-i", path, *TO_MONO, os.devnull)
            before = server.cpu_seconds()
            transcribe(server, path, fields)
            runs.append([peer, *(a - b for a, b in zip(server.cpu_seconds(), before))])
        peer, reading, rest, system = map(Spread, zip(*runs))
        rows.append(
            {
                "request": name,
                "`ffmpeg` s": float(peer),
                "reading s": float(reading),
                "reading / `ffmpeg`": reading.over(peer),
                "the rest s": float(rest),
                "the rest / `ffmpeg`": rest.over(peer),
                "system s": float(system),
            }
        )
    print(as_markdown(rows, minutes=minutes), flush=True)


def print_throughput(server: InstantServer, minutes: int, repeats: int) -> None:
    path, cores = make_recording("MP3", minutes), sorted(os.sched_getaffinity(0))[:2]
    server.step_size.value = BUSY // CLIENTS

    def speed(work: Callable[[], object], cores: list[int]) -> float:
        server.pin(cores)
        start = time.monotonic()
        # A client's thread is pinned too, and its `ffmpeg` inherits that.
        with ThreadPoolExecutor(CLIENTS, "", os.sched_setaffinity, (0, cores)) as pool:
            list(pool.map(lambda _: work(), range(FILES)))
        return FILES * 60 * minutes / (time.monotonic() - start)

    rows = []
    works: dict[str, Callable[[], object]] = {
        "`ffmpeg`": partial(ffmpeg, "-i", path, *TO_MONO, os.devnull),
        "The API server": partial(transcribe, server, path, SUBTITLES),
    }
    for name, work in works.items():
        runs = [(speed(work, cores[:1]), speed(work, cores)) for _ in range(repeats)]
        one, two = map(Spread, zip(*runs))
        speeds = {"one core": float(one), "two cores": float(two)}
        rows.append({"audio s/s": name, **speeds, "ratio": two.over(one)})
    print(as_markdown(rows, files=FILES, minutes=minutes))


def main() -> None:
    parts = ["cost", "throughput"]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--minutes", type=int, default=60, help="of audio in each row")
    add("--tokens-per-minute", type=int, default=answers.USUAL)
    add("--repeats", type=int, default=4, help="rounds of each row")
    args = parser.parse_args()

    segments = answers.make_segments(60 * args.minutes, None, args.tokens_per_minute)
    with serve_instantly(segments, shared(VOICE_MODEL)) as server:
        # The first request imports, compiles and starts a worker.
        transcribe(server, make_recording("MP3", 2), SUBTITLES)
        if "cost" in args.parts:
            print_costs(server, args.minutes, args.repeats)
        if "throughput" in args.parts:
            print_throughput(server, max(1, args.minutes // 6), args.repeats)


if __name__ == "__main__":
    main()
