# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Time one full-size encoder beside Transformers' and beside matrix multiplication.

It needs torch and Transformers, but not vLLM, and uses a GPU if there is one.
"""

import argparse
import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm
from transformers import (
    AutoModel,
    VibeVoiceAcousticTokenizerEncoderConfig,
    VibeVoiceAsrConfig,
)

from . import report
from .measure import DEVICE, Cost, measure, seconds_of
from .standalone import encoder_module

RATE = 24000
PEER = "Transformers"

Encode = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def matmul_gflops(dtype: torch.dtype) -> float:
    """The best of several square products that are large enough to be fast."""
    size = 8192 if DEVICE.type == "cuda" else 4096
    a, b, out = torch.randn(3, size, size, device=DEVICE, dtype=dtype)
    # On some CPUs, the library that the encoder calls is faster than torch's BLAS.
    ways = (
        partial(torch.mm, a, b, out=out),
        partial(encoder_module.ops.linear, a, b, None),
    )
    seconds = min(map(seconds_of, ways * 2))
    return 2 * size**3 / seconds / 1e9


def gflop_per_frame(ours: nn.Module) -> float:
    """Each weight of a stage is one multiply-add for each of its rows."""
    stages = [ours.stem, *ours.conv_layers, ours.head]  # type: ignore[misc]
    rows = [*ours.rows_per_frame, 1]  # type: ignore[misc]
    weights = (sum(p.numel() for p in s.parameters() if p.ndim > 1) for s in stages)
    return 2 * sum(count * row for count, row in zip(weights, rows)) / 1e9


def run_transformers(
    model: nn.Module, clips: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """As its ASR model does: padded to the longest, a minute at a time."""
    hop = VibeVoiceAcousticTokenizerEncoderConfig().hop_length
    batch = nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    batch = nn.functional.pad(batch, (0, -batch.shape[1] % hop))[:, None]
    cache, windows = None, []
    for window in batch.split(
        VibeVoiceAsrConfig().acoustic_tokenizer_chunk_size, dim=-1
    ):
        output = model(window.to(model.dtype), padding_cache=cache, use_cache=True)
        cache = output.padding_cache
        windows.append(output.latents)
    latents = torch.cat(windows, dim=1)
    return [item[: -(-len(clip) // hop)] for item, clip in zip(latents, clips)]


def build(compile_blocks: bool) -> tuple[dict[str, Encode], nn.Module]:
    """The contenders, with the same random weights, and our encoder."""
    config = VibeVoiceAcousticTokenizerEncoderConfig(layer_scale_init_value=0.5)
    theirs = AutoModel.from_config(config).to(DEVICE)
    for weight in theirs.parameters():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
    theirs.bfloat16().float()  # The published weights are BF16 values.
    with DEVICE:
        ours = encoder_module.VibeVoiceAsrEncoder(config)
    ours.load_state_dict(theirs.state_dict())

    served = encoder_module.VibeVoiceAsrAudioTower.dtype_for(
        torch.bfloat16, DEVICE.type
    )
    contenders: dict[str, Encode] = {
        f"{PEER} float32": partial(run_transformers, theirs),
        "ours float32": ours,
        "ours BF16": copy.deepcopy(ours).bfloat16().to(served),
    }
    if served == torch.bfloat16:
        rounded = copy.deepcopy(theirs).bfloat16()
        contenders[f"{PEER} BF16"] = partial(run_transformers, rounded)
    if compile_blocks:
        contenders["ours compiled"] = compiled = copy.deepcopy(ours)
        for block in compiled.modules():
            is_block = isinstance(block, encoder_module.VibeVoiceAsrBlock)
            if is_block and block.width <= block.MAX_COMPILED_WIDTH:
                block.compile(dynamic=True)
    return contenders, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="*", default=[2, 10, 60, 600])
    parser.add_argument("--clips", type=int, default=16, help="of 2 to 10 s, at once")
    parser.add_argument(
        "--all-up-to",
        type=int,
        default=600 if DEVICE.type == "cuda" else 60,
        help="on longer recordings, run only ours in float32",
    )
    parser.add_argument(
        "--repeats", type=int, default=5 if DEVICE.type == "cuda" else 2
    )
    parser.add_argument("--compile", action="store_true", help="add the compiled mode")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/encoder"))
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    contenders, ours = build(args.compile)
    cases = {f"{seconds} s": [seconds * RATE] for seconds in args.seconds}
    if args.clips:
        lengths = torch.linspace(2 * RATE, 10 * RATE, args.clips).long()
        cases[f"{args.clips} clips"] = lengths[torch.randperm(args.clips)].tolist()

    # These also warm each contender up.
    probe = [0.05 * torch.randn(3 * RATE, device=DEVICE)]
    outputs = {name: encode(probe)[0].float() for name, encode in contenders.items()}
    exact = outputs[f"{PEER} float32"]
    errors = {k: float((v - exact).norm() / exact.norm()) for k, v in outputs.items()}

    runs = [
        (case, name)
        for case, lengths in cases.items()
        for name in contenders
        if name == "ours float32" or max(lengths) <= args.all_up_to * RATE
    ]
    # Repeats take turns, so that a slow spell of the machine falls on everyone.
    short = [run for run in runs if sum(cases[run[0]]) <= args.all_up_to * RATE]
    costs: dict[tuple[str, str], Cost] = {}
    rate = 0.0
    for case, name in (progress := tqdm(runs + short * (args.repeats - 1))):
        progress.set_description(f"{case}, {name}")
        clips = [0.05 * torch.randn(n, device=DEVICE) for n in cases[case]]
        work = partial(contenders[name], clips)
        if cost := costs.get((case, name)):
            seconds = min(cost.seconds, seconds_of(work))
            costs[case, name] = cost._replace(seconds=seconds)
        else:
            costs[case, name] = measure(work)
        if name == "ours float32":
            rate = max(rate, matmul_gflops(torch.float32))

    gflop_per_sample = (
        gflop_per_frame(ours) / VibeVoiceAcousticTokenizerEncoderConfig().hop_length
    )
    rows: list[report.Row] = []
    for (case, name), cost in costs.items():
        rows.append(
            {
                "case": case,
                "contender": name,
                "seconds": cost.seconds,
                "GFLOPS": sum(cases[case]) * gflop_per_sample / cost.seconds,
                "extra MB": cost.allocated / 1e6,
                "extra resident MB": cost.resident / 1e6,
            }
        )

    by_run = dict(zip(runs, rows))
    for (case, name), row in by_run.items():
        peer = by_run.get((case, f"{PEER} {name.split()[-1]}"))
        if peer := peer or by_run.get((case, f"{PEER} float32")):
            row["speed / peer"] = peer["seconds"] / row["seconds"]
            row["memory / peer"] = row["extra MB"] / max(peer["extra MB"], 1)
        if "BF16" not in name:
            row["GFLOPS / matmul"] = row["GFLOPS"] / rate
    plotted = ["GFLOPS", "extra MB"]
    report.write(args.output, rows, plotted, matmul_gflops=rate, relative_errors=errors)


if __name__ == "__main__":
    main()
