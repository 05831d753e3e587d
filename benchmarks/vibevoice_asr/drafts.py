# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Time one pass at the real width: with no draft, a given one, and its own.

The weights are random, and `harness/reader.py` makes the model write a reference
transcript. Flags that are not listed here go to both servers.
"""

import argparse
import json
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from random import Random

import torch

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

from . import report
from .contenders import Served
from .harness import checkpoints, reference
from .harness.audio import encode
from .harness.drafts import between, load_segments, with_changes
from .harness.reader import SCRIPT, Reader
from .harness.sized import REAL_LAYERS
from .rounds import NATIVE_DTYPE, THREADS, Sample, Setup, take_turns

_COUNTERS = {
    "engine steps": "vllm:iteration_tokens_total_count",
    "decoding s": "vllm:request_decode_time_seconds_sum",
}
_ESTIMATE = f"estimated s with {REAL_LAYERS} layers"


def _as_json(segments: list[Segment]) -> str:
    return json.dumps({"segments": list(map(asdict, segments))})


def _start_servers(setup: Setup, segments: list[Segment]) -> tuple[Served, Served, int]:
    """One without the method and one with it, and their decoder's layers."""
    decoder = setup.real_width([torch.bfloat16] * 2, encoder={})
    model = replace(setup.save_model({}, decoder, dummy=True))
    # The vocabulary is smaller than the real one, so it is made for this text.
    text = reference.trained_prompt(1) + write_answer(segments)
    model.tokenizer = checkpoints.small_tokenizer(text, size=4096)
    model.save_config(Path(setup.checkpoint))
    Path(setup.checkpoint, SCRIPT).write_text(_as_json(segments))
    reader = f"--worker-extension-cls={Reader.__module__}.{Reader.__name__}"
    plain = setup.serve(reader, beside=1)
    drafting = setup.serve(reader, "--speculative-config.method=prediction", beside=1)
    for served in (plain, drafting):
        served.server.call_worker("start_reading")
        served.time_one(setup.unseen(3))
    return plain, drafting, decoder["num_hidden_layers"]


def compare(setup: Setup) -> None:
    args = setup.args
    segments = between(load_segments(args.transcript), 0, args.seconds)
    plain, drafting, layers = _start_servers(setup, segments)
    # Where only decoding counts, the audio may come from the caches.
    heard = encode(setup.unseen(args.seconds), subtype="PCM_16")

    def measure(served: Served, prediction: str | None) -> Sample:
        audio = heard
        if prediction is None:
            audio = encode(setup.unseen(args.seconds), subtype="PCM_16")
        served.take_encoder_seconds()
        before = {key: served.server.metric(name) for key, name in _COUNTERS.items()}
        start = time.perf_counter()
        answer = served.server.client.audio.transcriptions.create(
            model=served.model,
            file=("recording.wav", audio),
            extra_body={"prediction": prediction},
        )
        seconds = time.perf_counter() - start
        if answer.text != " ".join(segment.text for segment in segments):
            raise RuntimeError(f"The model left its script: {answer}")
        sample = {k: served.server.metric(n) - before[k] for k, n in _COUNTERS.items()}
        if prediction is None:
            encoders = served.take_encoder_seconds()
            # All but the encoders' time grows with the layers.
            estimate = encoders + (seconds - encoders) * REAL_LAYERS / layers
            sample |= {"seconds": seconds, "encoder s": encoders, _ESTIMATE: estimate}
            if served is drafting:
                # This is a sum over windows that run together.
                del sample["decoding s"]
        return sample

    given = _as_json(with_changes(segments, Random(0)))
    contenders = {
        # A blank prediction keeps the recording from drafting its own.
        "no draft": partial(measure, drafting, " "),
        "plain": partial(measure, plain, None),
        "given draft": partial(measure, drafting, given),
        "own draft": partial(measure, drafting, None),
    }
    for results in take_turns(contenders, args.repeats):
        rows: list[report.Row] = []
        for name, own in results.items():
            rows.append({"case": f"{args.seconds:g} s", "contender": name, **own})
            for key in own.keys() & {"decoding s", "seconds", _ESTIMATE}:
                rows[-1][f"plain's {key} / its"] = results["plain"][key].over(own[key])
        setup.write(rows, ["engine steps", "decoding s", _ESTIMATE])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("transcript", type=Path, help="JSON with segments: start, end, speaker, text")
    add("--seconds", type=float, default=180, help="how much of it to use")
    add("--repeats", type=int, default=3, help="rounds in which contenders take turns")
    add("--layers", type=int, help="default: the most that fit in memory, up to 28")
    add("--small", action="store_true", help="a tiny model, to try the command")
    add("--output", type=Path, default=Path("build/benchmarks/drafts"))
    parser.set_defaults(dtype=str(NATIVE_DTYPE).removeprefix("torch."))
    torch.set_num_threads(THREADS)
    with Setup("timed", *parser.parse_known_args(argv)) as setup:
        compare(setup)


if __name__ == "__main__":
    main()
