# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Splits a request into encoder, prefill and decoding, each beside its limit.

The limits are the machine's best matrix product and the speed of its memory,
measured in every round.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import regex as re
import torch

from . import report
from .contenders import Served
from .encoder import gflop_per_frame, matmul_gflops
from .harness import reference
from .harness.audio import HOP, RATE
from .harness.checkpoints import KINDS, SMALL_ENCODER
from .harness.sized import SizedModel
from .measure import DEVICE, seconds_of
from .report import Spread
from .rounds import GPU, NATIVE_DTYPE, Results, Sample, Setup, take_turns
from .standalone import encoder_module

_SEQUENCES, _STEPS = 12, 12
# The sequences share this much of a prompt, which the prefix cache then holds.
_CONTEXT_TOKENS = 256
_MACHINE = "machine"


class Kernel(NamedTuple):
    needs: str | None
    """One of `torch.cpu.get_capabilities()`."""
    dtype: torch.dtype
    """Of the matrix product that is its limit."""


# By the value of VLLM_CPU_ISA.
KERNELS = {
    "auto": Kernel(None, NATIVE_DTYPE),
    "avx512": Kernel("avx512_f", torch.float32),
    "avx2": Kernel("avx2", torch.float32),
    "torch": Kernel(None, NATIVE_DTYPE),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("split and kernels").add_argument
    add("--clip-seconds", type=float, default=20)
    has = torch.cpu.get_capabilities()
    usable = [k for k, v in KERNELS.items() if v.needs is None or has.get(v.needs)]
    add("--kernels", nargs="+", choices=usable, default=usable)


def memory_gb_per_s() -> float:
    """The best of several reads of a gigabyte, which no cache holds."""
    x = torch.ones(2**16, 2**12, device=DEVICE)
    ways: list[Callable[[], object]] = [x.sum, x.max, partial(torch.mv, x, x[0])]
    return x.nbytes / min(map(seconds_of, ways * 3)) / 1e9


def encoder_gflop(model: SizedModel, samples: int) -> float:
    per_frame = 2 * model.count("multi_modal_projector") / 1e9
    for kind in KINDS:
        config = getattr(model.config, f"{kind}_tokenizer_encoder_config")
        with torch.device("meta"):
            per_frame += gflop_per_frame(encoder_module.VibeVoiceAsrEncoder(config))
    return -(-samples // HOP) * per_frame


def prefill_gflop(model: SizedModel, tokens: int) -> float:
    """The layers for each token, causal attention, and the head for the last."""
    decoder = model.config.get_text_config()
    attention = tokens**2 * decoder.hidden_size * decoder.num_hidden_layers
    layers = tokens * model.count("language_model.layers")
    return 2 * (layers + attention + model.count("lm_head")) / 1e9


def step_gb(model: SizedModel) -> float:
    """What a decoding step reads of the weights, in BF16."""
    return 2 * (model.count("language_model.layers") + model.count("lm_head")) / 1e9


def _limits(dtypes: set[torch.dtype]) -> Sample:
    products = {f"{dtype} GFLOPS": matmul_gflops(dtype) for dtype in dtypes}
    return {**products, "memory GB/s": memory_gb_per_s()}


def _step_of_many(served: Served) -> float:
    context = list(range(_CONTEXT_TOKENS))
    return served.step_seconds([[*context, i] for i in range(_SEQUENCES)], _STEPS)


def _time_request(setup: Setup, served: Served) -> Sample:
    served.take_encoder_seconds()
    tokens = served.time_one(setup.unseen(setup.args.clip_seconds)).tokens
    encoder = served.take_encoder_seconds()
    return {
        "encoder": encoder,
        "prefill": tokens[0] - encoder,
        "decoding": tokens[-1] - tokens[0],
        "step of 1": (tokens[-1] - tokens[0]) / (len(tokens) - 1),
        f"step of {_SEQUENCES}": _step_of_many(served),
    }


def _rows(model: SizedModel, samples: int, results: Results) -> list[report.Row]:
    tokens = len(model.tokenizer.encode(reference.trained_prompt(samples)))
    machine, rows = results[_MACHINE], []
    for name, seconds in results.items():
        if name == _MACHINE:
            continue
        product = f"{KERNELS[name].dtype} GFLOPS"
        # stage: its work, and the limit on that
        stages = {
            "encoder": (encoder_gflop(model, samples), f"{NATIVE_DTYPE} GFLOPS"),
            "prefill": (prefill_gflop(model, tokens), product),
            "decoding": (0, None),
            "step of 1": (step_gb(model), "memory GB/s"),
            f"step of {_SEQUENCES}": (step_gb(model), "memory GB/s"),
        }
        for stage, (work, limit) in stages.items():
            row: report.Row = {"case": stage, "contender": name}
            row["seconds"] = own = seconds[stage]
            if limit:
                row["rate"] = rate = Spread(work / s for s in own.values)
                row["limit"], row["limit is"] = machine[limit], limit
                row["rate / limit"] = rate.over(machine[limit])
            if stage == f"step of {_SEQUENCES}":
                row["time / step of 1"] = own.over(seconds["step of 1"])
            if name != "torch" and "torch" in results:
                row["time / torch's"] = own.over(results["torch"][stage])
            rows.append(row)
    return rows


def _compare(setup: Setup, kernels: list[str], encoder: dict[str, object]) -> None:
    decoder = setup.real_width([torch.bfloat16] * len(kernels), encoder)
    model = setup.save_model(encoder, decoder, dummy=True)
    dtypes = {NATIVE_DTYPE, *(KERNELS[name].dtype for name in kernels)}
    contenders = {_MACHINE: partial(_limits, dtypes)}
    used = {}
    for name in kernels:
        served = setup.serve(env={"VLLM_CPU_ISA": name}, beside=len(kernels) - 1)
        logged = re.search(r"Using the (\w+) kernels for BF16", served.server.log)
        used[name] = logged[1] if logged else "torch"
        if name not in ("auto", used[name]):
            raise RuntimeError(f"The server used {used[name]}'s kernels, not {name}'s.")
        served.time_one(setup.unseen(1))
        served.step_seconds([list(range(_CONTEXT_TOKENS + 1))], 4)
        contenders[name] = partial(_time_request, setup, served)

    seconds = setup.args.clip_seconds
    for results in take_turns(contenders, setup.args.repeats):
        rows = _rows(model, round(seconds * RATE), results)
        # Small encoders are there only to make the prompt.
        rows = [row for row in rows if not (encoder and row["case"] == "encoder")]
        setup.write(
            rows, ["seconds", "rate / limit"], clip_seconds=seconds, kernels=used
        )


def real_decoder(setup: Setup) -> None:
    _compare(setup, ["auto"], encoder={})


def each_kernel(setup: Setup) -> None:
    if GPU:
        print("kernels: skipped, as it compares a CPU's.")
    else:
        _compare(setup, setup.args.kernels, SMALL_ENCODER)
