# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How the CPU time of reading a transcript grows with the recording's length.

A made-up answer goes token by token through the parser, the loop guard and the
transcript. No model runs.
"""

import argparse
import json
import random
import time
from itertools import accumulate
from pathlib import Path
from string import ascii_lowercase

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.parser import (
    VibeVoiceAsrSegmentParser,
)
from vllm.entrypoints.speech_to_text.segments.decoding.answer import Answer

from . import report

CASES = ("English", "Chinese", "music")
SEGMENT_SECONDS = 30
VOCABULARY_SIZE = 3000


def make_tokens(case: str, hours: int) -> list[str]:
    """An answer whose words are as unevenly common as real ones (Zipf's law)."""
    rng = random.Random(0)
    ranks = range(1, VOCABULARY_SIZE + 1)
    weights = list(accumulate(1 / rank for rank in ranks))
    if case == "Chinese":
        vocabulary = [chr(ord("一") + rank) for rank in ranks]
    else:
        vocabulary = [" " + "".join(rng.choices(ascii_lowercase, k=5)) for _ in ranks]

    tokens: list[str] = []
    for start in range(0, hours * 3600, SEGMENT_SECONDS):
        fields = {"Start": start, "End": start + SEGMENT_SECONDS, "Speaker": 0}
        header = json.dumps(fields | {"Content": ""}, separators=(",", ":"))
        header = ("," if tokens else "[") + header.removesuffix('"}')
        tokens += [header[i : i + 3] for i in range(0, len(header), 3)]
        if case == "music":
            tokens += ["[", "Music", "]"]
        else:
            tokens += rng.choices(vocabulary, cum_weights=weights, k=135)
        tokens.append('"}')
    return [*tokens, "]"]


def cpu_seconds(tokens: list[str], hours: int) -> float:
    transcript = Answer(lambda: VibeVoiceAsrSegmentParser(hours * 3600))
    start = time.process_time()
    for token in tokens:
        transcript.feed(token)
    transcript.finish()
    seconds = time.process_time() - start
    assert transcript.complete
    assert len(transcript.segments) == hours * 3600 // SEGMENT_SECONDS
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--hours", type=int, default=10, help="to compare with one")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/parsing"))
    args = parser.parse_args()

    rows: list[report.Row] = []
    for case in CASES:
        answers = {hours: make_tokens(case, hours) for hours in (1, args.hours)}
        best = dict.fromkeys(answers, float("inf"))
        for _ in range(args.repeats):
            for hours, tokens in answers.items():
                # Every sample takes about as long, so noise meets them alike.
                runs = args.hours // hours
                total = sum(cpu_seconds(tokens, hours) for _ in range(runs))
                best[hours] = min(best[hours], total / runs)
        rows += [
            {
                "case": case,
                "contender": f"{hours} h",
                "tokens": len(tokens),
                "CPU s": best[hours],
                "µs a token": best[hours] / len(tokens) * 1e6,
                "times one hour": best[hours] / best[1],
            }
            for hours, tokens in answers.items()
        ]
    report.write(args.output, rows, ["CPU s", "µs a token"], repeats=args.repeats)


if __name__ == "__main__":
    main()
