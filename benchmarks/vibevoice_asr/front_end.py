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
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from .harness import answers
from .harness.instant import InstantServer, serve_instantly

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
# name: the codec, and the request's fields
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    **{f"{codec}, subtitles": (codec, SUBTITLES) for codec in CODECS},
    "AAC, JSON with words": ("AAC", WORDS),
    "AAC, subtitles, in windows": ("AAC", {**SUBTITLES, "window_seconds": 300}),
}
CLIENTS = 4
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
    print(f"CPU-seconds for {minutes} minutes, and their ratio to `ffmpeg`'s:\n")
    print("| Request | `ffmpeg` | Reading | The rest |\n| --- | --- | --- | --- |")
    for name, (codec, fields) in CASES.items():
        path, runs = make_recording(codec, minutes), []
        for _ in range(repeats):
            peer = ffmpeg("-i", path, *TO_MONO, os.devnull)
            before = server.cpu_seconds()
            transcribe(server, path, fields)
            runs.append([peer, *(a - b for a, b in zip(server.cpu_seconds(), before))])
        peer, *ours = map(min, zip(*runs))
        cells = " | ".join(f"{own:.2f} ({own / peer:.2f}x)" for own in ours)
        print(f"| {name} | {peer:.2f} | {cells} |", flush=True)


def print_throughput(servers: list[InstantServer], minutes: int) -> None:
    path, cores = make_recording("MP3", minutes), sorted(os.sched_getaffinity(0))[:2]

    def convert(client: int, cores: list[int]) -> None:
        os.sched_setaffinity(0, cores)  # This thread's, which its child inherits.
        ffmpeg("-i", path, *TO_MONO, os.devnull)

    def upload(server_count: int, client: int, cores: list[int]) -> None:
        (server := servers[client % server_count]).pin(cores)
        transcribe(server, path, SUBTITLES)

    def speed(work: Callable[[int, list[int]], None], cores: list[int]) -> float:
        start = time.monotonic()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(work, range(CLIENTS), [cores] * CLIENTS))
        return CLIENTS * 60 * minutes / (time.monotonic() - start)

    def print_row(name: str, one: float, two: float) -> None:
        print(f"| {name} | {one:.0f} | {two:.0f} ({two / one:.2f}x) |", flush=True)

    print(f"\nSeconds of audio a second, for {CLIENTS} MP3s of {minutes} minutes:\n")
    print("| | One core | Two cores |\n| --- | --- | --- |")
    print_row("`ffmpeg`", speed(convert, cores[:1]), speed(convert, cores))
    on_one = speed(partial(upload, 1), cores[:1])
    print_row("One API server", on_one, speed(partial(upload, 1), cores))
    print_row("An API server for each core", on_one, speed(partial(upload, 2), cores))


def main() -> None:
    parts = ["cost", "throughput"]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--minutes", type=int, default=60, help="of audio in each row")
    add("--tokens-per-minute", type=int, default=answers.USUAL)
    add(
        "--repeats", type=int, default=1, help="of each cost, of which the least counts"
    )
    args = parser.parse_args()

    segments = answers.make_segments(60 * args.minutes, None, args.tokens_per_minute)
    with ExitStack() as exit_stack:
        servers = [
            exit_stack.enter_context(serve_instantly(segments, shared(VOICE_MODEL)))
            for _ in range(2 if "throughput" in args.parts else 1)
        ]
        for server in servers:  # The first request imports and compiles.
            transcribe(server, make_recording("MP3", 1), SUBTITLES)
        if "cost" in args.parts:
            print_costs(servers[0], args.minutes, args.repeats)
        if "throughput" in args.parts:
            print_throughput(servers, max(1, args.minutes // CLIENTS))


if __name__ == "__main__":
    main()
