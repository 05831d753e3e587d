# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One recording: in windows, in one pass, and by the peers.

All contenders write the tokens of an ordinary meeting. They are in memory together,
which few machines allow with the real decoder, so there is also an estimate for that.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from . import report
from .contenders import Generate, Served
from .harness.audio import RATE, encode
from .harness.sized import REAL_LAYERS, WINDOW_S, SizedModel
from .rounds import Results, Sample, Setup, take_turns

# contender: what runs it
CONTENDERS = {
    "windows": "ours",
    "one-pass": "ours",
    "backend": "back end",
    "generate": "generate",
}
_COUNTERS = {
    "prompt tokens": "vllm:prompt_tokens_total",
    "cached tokens": "vllm:prompt_tokens_cached_total",
    "output tokens": "vllm:generation_tokens_total",
    "engine steps": "vllm:iteration_tokens_total_count",
    "windows": "vllm:transcription_windows_total",
}
_PAUSE_S = 0.4
_ESTIMATE = f"estimated s with {REAL_LAYERS} layers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("long").add_argument
    add("--windows", type=int, default=4, help=f"of {WINDOW_S} s in the recording")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--once", nargs="+", choices=CONTENDERS, default=[], help="in one round only")


def with_pauses(audio: np.ndarray) -> np.ndarray:
    """Silence the audio wherever the checkpoint's answer ends, for a cut there."""
    half = round(_PAUSE_S * RATE / 2)
    for cut in range(WINDOW_S * RATE, len(audio), WINDOW_S * RATE):
        audio[cut - half : cut + half] = 0
    return audio


def _in_windows(served: Served, model: SizedModel, audio: np.ndarray) -> None:
    """Raises unless the transcript has the checkpoint's answer for each window."""
    answer = served.server.client.audio.transcriptions.create(
        model=served.model,
        file=("recording.wav", encode(audio, subtype="PCM_16")),
        extra_body={"window_seconds": WINDOW_S + 1},
    )
    texts = [s.text for s in model.segments] * (len(audio) // (WINDOW_S * RATE))
    if answer.text != " ".join(texts):
        raise RuntimeError(f"The model left its script: {answer}")


def _time_served(
    served: Served, request: Callable[[np.ndarray], object], audio: np.ndarray
) -> Sample:
    before = {key: served.server.metric(name) for key, name in _COUNTERS.items()}
    start = time.perf_counter()
    request(audio)
    seconds = time.perf_counter() - start
    counts = {k: served.server.metric(n) - before[k] for k, n in _COUNTERS.items()}
    return {"seconds": seconds, **counts}


def _time(
    name: str, runner: Served | Generate, model: SizedModel, audio: np.ndarray
) -> Sample:
    runner.take_encoder_seconds()
    if isinstance(runner, Generate):
        timing = runner.time_one(audio)
        sample: Sample = {
            "seconds": timing.tokens[-1],
            "prompt tokens": timing.prompt_tokens or 0,
            "output tokens": len(timing.tokens),
        }
    elif name == "windows":
        sample = _time_served(runner, partial(_in_windows, runner, model), audio)
    else:
        sample = _time_served(runner, runner.time_one, audio)
    return {**sample, "encoder s": runner.take_encoder_seconds()}


def _rows(case: str, results: Results) -> list[report.Row]:
    rows = []
    for name, own in results.items():
        row: report.Row = {"case": case, "contender": name, **own}
        if ours := results.get("one-pass"):
            row["time / one pass"] = own["seconds"].over(ours["seconds"])
            row["estimate / one pass"] = own[_ESTIMATE].over(ours[_ESTIMATE])
        rows.append(row)
    return rows


def compare(setup: Setup) -> None:
    args = setup.args
    kinds = list(dict.fromkeys(CONTENDERS[name] for name in args.contenders))
    dtypes = [torch.bfloat16 if kind == "ours" else setup.peer_dtype for kind in kinds]
    decoder = setup.real_width(dtypes, encoder={})
    model = setup.save_model({}, decoder)

    start: dict[str, Callable[[], Served | Generate]] = {
        "ours": partial(setup.serve, beside=len(kinds) - 1),
        "back end": partial(setup.serve_back_end, beside=len(kinds) - 1),
        "generate": partial(Generate, setup.checkpoint, args.dtype),
    }
    runners = {kind: start[kind]() for kind in kinds}
    for runner in runners.values():
        runner.time_one(setup.unseen(3))
    if isinstance(ours := runners.get("ours"), Served):
        _in_windows(ours, model, setup.unseen(WINDOW_S))

    def measure(name: str) -> Sample:
        audio = with_pauses(setup.unseen(args.windows * WINDOW_S))
        sample = _time(name, runners[CONTENDERS[name]], model, audio)
        # All but the encoders' time grows with the layers.
        rest = sample["seconds"] - sample["encoder s"]
        scale = REAL_LAYERS / decoder["num_hidden_layers"]
        return {**sample, _ESTIMATE: sample["encoder s"] + rest * scale}

    contenders = {name: partial(measure, name) for name in args.contenders}
    for results in take_turns(contenders, args.repeats, args.once):
        rows = _rows(f"{args.windows * WINDOW_S} s", results)
        hidden = ["prompt tokens", "cached tokens", "windows"]
        setup.write(rows, ["seconds", "encoder s", _ESTIMATE], hidden)
