# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Count the tokens that a step gives with a draft. No model runs, and nothing is timed.

The answer is a reference transcript, written as the model writes it, in the real
tokenizer's tokens. The engine's own search proposes, and the answer verifies.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from transformers import AutoTokenizer

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search

from . import report
from .harness.drafts import as_turns, load_segments, with_changes


def count_steps(answer: list[int], prediction: list[int], width: int) -> int:
    search, tokens = Search(np.array(prediction, int)), np.array(answer)
    done = new = steps = 1
    while done < len(tokens):
        draft = search.propose(tokens[:done], new, width).tokens
        pairs = zip(draft, tokens[done:])
        new = 1 + next((i for i, (a, b) in enumerate(pairs) if a != b), len(draft))
        done, steps = done + new, steps + 1
    return steps


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("transcript", type=Path, help="JSON with segments: start, end, speaker, text")
    add("--text", type=Path, help="another model's transcript, as plain text")
    add("--tokenizer", default="microsoft/VibeVoice-ASR-HF")
    add("--width", type=int, default=15)
    add("--copies", type=int, default=20, help="each with other changes")
    add("--output", type=Path, default=Path("build/benchmarks/drafts_replay"))
    args = parser.parse_args(argv)
    encode: Callable[[str], list[int]]
    encode = AutoTokenizer.from_pretrained(args.tokenizer).encode

    rows, whole = [], load_segments(args.transcript)
    for case, segments in {"as given": whole, "in turns": as_turns(whole)}.items():
        answer = encode(write_answer(segments))
        copies = (with_changes(segments, Random(seed)) for seed in range(args.copies))
        drafts = {"none": [""], "a changed copy": list(map(write_answer, copies))}
        if args.text:
            drafts["plain text"] = [" ".join(args.text.read_text().split())]
        for name, texts in drafts.items():
            steps = [count_steps(answer, encode(text), args.width) for text in texts]
            row: report.Row = {"case": case, "contender": name}
            row["tokens a segment"] = len(answer) / len(segments)
            row["tokens a step"] = report.Spread(len(answer) / n for n in steps)
            rows.append(row)
    report.write(args.output, rows, ["tokens a segment", "tokens a step"])


if __name__ == "__main__":
    main()
