# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How the CPU time of loading an edited transcript grows with its length.

The transcript is made up. No model runs.
"""

import argparse
import json
import random
import time
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from . import report

CASES = ("unedited", "shifted", "joined", "joined and corrected")
WORD_SECONDS = 0.4
SEGMENT_WORDS = 25
VOCABULARY_SIZE = 3000
# A correction replaces one word in this many.
CORRECTED_EVERY = 20


def make_file(case: str, hours: int) -> str:
    """A transcript whose words are as unevenly common as real ones (Zipf's law)."""
    rng = random.Random(0)
    ranks = range(1, VOCABULARY_SIZE + 1)
    vocabulary = ["".join(rng.choices(ascii_lowercase, k=5)) for _ in ranks]
    count = round(hours * 3600 / WORD_SECONDS)
    texts = rng.choices(vocabulary, [1 / rank for rank in ranks], k=count)
    edges = [round(index * WORD_SECONDS, 3) for index in range(count + 1)]
    words = [
        {"word": text, "start": start, "end": end, "speaker": "0"}
        for text, start, end in zip(texts, edges, edges[1:])
    ]
    answer: dict[str, Any] = {"duration": edges[-1], "text": " ".join(texts)}

    if "corrected" in case:
        texts[::CORRECTED_EVERY] = ["right"] * len(texts[::CORRECTED_EVERY])
    size = count if "joined" in case else SEGMENT_WORDS
    shift = 12.5 if case == "shifted" else 0
    segments = [
        {
            "start": edges[first] + shift,
            "end": edges[first + size] + shift,
            "speaker": "0",
            "text": " ".join(texts[first : first + size]),
        }
        for first in range(0, count, size)
    ]
    return json.dumps(answer | {"segments": segments, "words": words})


def cpu_seconds(content: str, runs: int) -> float:
    start = time.process_time()
    for _ in range(runs):
        SavedTranscript.from_json(content)
    return (time.process_time() - start) / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--hours", type=int, default=10, help="to compare with one")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/editing"))
    args = parser.parse_args()

    rows: list[report.Row] = []
    for case in CASES:
        best = {}
        for hours in (1, args.hours):
            content = make_file(case, hours)
            # Every sample takes about as long, so garbage collection meets them alike.
            runs = args.hours // hours
            best[hours] = min(cpu_seconds(content, runs) for _ in range(args.repeats))
            rows.append(
                {
                    "case": case,
                    "contender": f"{hours} h",
                    "CPU s": best[hours],
                    "times one hour": best[hours] / best[1],
                }
            )
    report.write(args.output, rows, ["CPU s", "times one hour"], repeats=args.repeats)


if __name__ == "__main__":
    main()
