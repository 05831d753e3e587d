# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures the time and memory that reading each file in blocks takes.

python benchmarks/benchmark_audio_reader.py FILE...
"""

import argparse
import time
from pathlib import Path

import psutil

from vllm.multimodal.media.audio_stream import AudioReader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--rate", type=int, default=24000)
    args = parser.parse_args()

    process = psutil.Process()
    print("| File | Audio (s) | Measure (CPU s) | Decode (CPU s) | Added RSS (MiB) |")
    print("| --- | --- | --- | --- | --- |")
    for path in args.files:
        reader = AudioReader(path, args.rate, check_duration=lambda seconds: None)
        before = peak = process.memory_info().rss
        started = time.thread_time()
        reader.measure()
        measured = time.thread_time()
        samples = 0
        for block in reader.blocks():
            samples += block.shape[1]
            peak = max(peak, process.memory_info().rss)
        print(
            f"| {path.name} | {samples / args.rate:.0f} | {measured - started:.2f} "
            f"| {time.thread_time() - measured:.2f} | {(peak - before) / 2**20:.0f} |"
        )


if __name__ == "__main__":
    main()
