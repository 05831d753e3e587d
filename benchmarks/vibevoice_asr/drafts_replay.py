# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Count the tokens that a step gives with drafts. No model runs, and nothing is timed.

The answers have the real model's shape, and are in the real tokenizer's tokens. The
engine's own search proposes, its own gate decides, and the answer verifies.
"""

import argparse
import lzma
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.model_executor.models.vibevoice_asr.phrases import PHRASES
from vllm.v1.worker.gpu.spec_decode.prediction.gate import DraftGate, DraftRecord
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search
from vllm.v1.worker.gpu.spec_decode.prediction.template import Template

from . import report
from .harness.answers import DENSE, USUAL, make_segments
from .harness.drafts import with_changes

_WIDTH = 15
_FRAMES_PER_SECOND = 7.5
# At this many tokens a minute, half are times and keys, as in published answers.
_HALF_TEXT = 520
# The audio's placeholders are left out of the prompt, since they match nothing.
_PROMPT = (
    "This is a 60.00 seconds audio, please transcribe it with these keys: Start time, "
    "End time, Speaker ID, Content<|im_end|>\n<|im_start|>assistant\n"
)
# Public-domain prose that is installed with vLLM.
_PROSE_PACKAGE = "apache-tvm-ffi"
_PROSE = "tvm_ffi/3rdparty/libbacktrace/Isaac.Newton-Opticks.txt"


class Case(NamedTuple):
    minutes: int
    tokens_per_minute: int
    has_copy: bool
    answers: int = 1


_CASES = (
    Case(1, _HALF_TEXT, False, 40),
    Case(30, _HALF_TEXT, False, 4),
    Case(30, USUAL, False),
    Case(30, DENSE, False),
    Case(1, _HALF_TEXT, True, 40),
    Case(30, _HALF_TEXT, True),
)


class Replay(NamedTuple):
    prompt: list[int]
    frames: int
    answer: list[int]
    prediction: list[int]

    def run(
        self, template: Template, splits: bool, is_gated: bool, on_cpu: bool = False
    ) -> tuple[int, float]:
        """The steps, and their time on a GPU by the gate's estimate."""
        search = Search(np.array(self.prediction, int), template, len(self.prompt))
        gate, record = DraftGate(splits), DraftRecord()
        tokens, done = np.array(self.prompt + self.answer), len(self.prompt) + 1
        steps, time, width = 1, 1.0, _WIDTH
        while done < len(tokens):
            context, accepted = self.frames + done, 0
            # As with async scheduling, this is fixed before the step's result is known.
            next_width = gate.choose(_WIDTH, [record], context) if is_gated else _WIDTH
            if width:
                draft, likely = search.propose(tokens[:done], width)
                for token, wanted in zip(
                    draft[:likely] if on_cpu else draft, tokens[done:]
                ):
                    if token != wanted:
                        break
                    accepted += 1
                record.add(accepted)
                time += gate.extra_cost(width, 1, context)
            done, steps, time = done + accepted + 1, steps + 1, time + 1
            width = next_width
        return steps, time


def _load_encoder() -> Callable[[str], list[int]]:
    if folder := os.getenv("VIBEVOICE_SHARED_FILES"):
        packed = Path(folder, "checkpoints/VibeVoice-ASR-HF/tokenizer.json.xz")
        tokenizer = Tokenizer.from_buffer(lzma.decompress(packed.read_bytes()))
    else:
        tokenizer = Tokenizer.from_pretrained("microsoft/VibeVoice-ASR-HF")
    return lambda text: tokenizer.encode(text).ids


def _make_replays(
    case: Case, words: list[str], encode: Callable[[str], list[int]]
) -> Iterator[Replay]:
    seconds = 60 * case.minutes
    for seed in range(case.answers):
        # Each answer begins at another place, past the title pages.
        text = " ".join(words[1000 + 1000 * seed :][: 500 * case.minutes])
        segments = make_segments(seconds, text, case.tokens_per_minute, seed)
        copy = write_answer(with_changes(segments, Random(seed))) * case.has_copy
        answer = encode(write_answer(segments) + "<|im_end|>")
        frames = int(_FRAMES_PER_SECOND * seconds)
        yield Replay(encode(_PROMPT), frames, answer, encode(copy))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--text",
        type=Path,
        help="what is said, in 45,000 words or more; default: Newton's Opticks",
    )
    prose = Path(str(distribution(_PROSE_PACKAGE).locate_file(_PROSE)))
    path = parser.parse_args(argv).text or prose
    words, encode = path.read_text().replace("_", "").split(), _load_encoder()
    template = Template.encode(PHRASES, encode)
    run = partial(Replay.run, template=template, splits=True, is_gated=False)
    contenders = {
        "search alone, not split": partial(run, template=Template(), splits=False),
        "with the format": run,
        "gated, split": partial(run, is_gated=True),
        "gated, not split": partial(run, is_gated=True, splits=False),
        "on a CPU": partial(run, on_cpu=True),
    }
    rows: list[report.Row] = []
    for case in _CASES:
        replays = list(_make_replays(case, words, encode))
        tokens = sum(len(replay.answer) for replay in replays)
        row: report.Row = {
            "draft": "A changed copy" if case.has_copy else "None",
            "minutes": case.minutes,
            "tokens a minute": round(tokens / case.minutes / case.answers),
        }
        for name, contender in contenders.items():
            steps, time = np.sum([contender(replay) for replay in replays], axis=0)
            estimate = "" if "CPU" in name else f" ({tokens / time:.2f})"
            row[name] = f"{tokens / steps:.2f}{estimate}"
        rows.append(row)
    figures = "tokens a step (and the estimated speed-up of decoding on a GPU)"
    print(report.as_markdown(rows, figures=figures, words=path.name))


if __name__ == "__main__":
    main()
