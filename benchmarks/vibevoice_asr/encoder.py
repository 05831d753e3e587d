# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Time one full-size encoder beside Transformers' and beside matrix multiplication.

It needs torch and Transformers. On a GPU it times our Triton kernels, and our plain
torch beside them. On a CPU it uses vLLM's native ops if vLLM is installed.
`--peers onnx` needs onnxruntime and onnxscript.
"""

import argparse
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import nn
from tqdm import tqdm
from transformers import (
    AutoModel,
    VibeVoiceAcousticTokenizerEncoderConfig,
    VibeVoiceAsrConfig,
)

from . import report
from .encoder_peers import Piecewise
from .harness.encoder import encoder_module, load_with_triton
from .measure import DEVICE, Cost, matmul_gflops, measure, seconds_of
from .report import Spread
from .standalone import load_kernels, native

RATE = 24000
PEER = "Transformers"

_GPU = DEVICE.type == "cuda"
_HOP = VibeVoiceAcousticTokenizerEncoderConfig().hop_length
_BF16 = encoder_module.TiledAudioTower.dtype_for(torch.bfloat16, DEVICE.type)
# On a CPU, Transformers is faster in short pieces than a minute at a time.
_PIECE_SECONDS = 60 if _GPU else 5
_ONNX_CACHE = Path("build/benchmarks/onnx")

Encode = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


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
    batch = nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    batch = nn.functional.pad(batch, (0, -batch.shape[1] % _HOP))[:, None]
    cache, windows = None, []
    for window in batch.split(
        VibeVoiceAsrConfig().acoustic_tokenizer_chunk_size, dim=-1
    ):
        output = model(window.to(model.dtype), padding_cache=cache, use_cache=True)
        cache = output.padding_cache
        windows.append(output.latents)
    latents = torch.cat(windows, dim=1)
    return [item[: -(-len(clip) // _HOP)] for item, clip in zip(latents, clips)]


def _peers(model: nn.Module, ways: Sequence[str], seconds: float) -> dict[str, Encode]:
    dtype = "BF16" if model.dtype == torch.bfloat16 else "float32"
    pieces = Piecewise(model, round(seconds * RATE / _HOP))
    steps = {}
    if "compiled" in ways:
        steps[f"{PEER} compiled {dtype}"] = pieces.compiled()
    if "onnx" in ways and dtype == "float32":
        steps[f"{PEER} in ONNX Runtime {dtype}"] = pieces.in_onnx_runtime(_ONNX_CACHE)
    # A GPU gains more from a batch than it loses to the padding.
    eager = partial(run_transformers, model) if _GPU else partial(pieces.encode, pieces)
    others = {name: partial(pieces.encode, step) for name, step in steps.items()}
    return {f"{PEER} {dtype}": eager, **others}


def build(
    compile_blocks: bool,
    peers: Sequence[str] = (),
    piece_seconds: float = _PIECE_SECONDS,
) -> tuple[dict[str, Encode], nn.Module]:
    """The contenders, with the same random weights, and our encoder."""
    torch.manual_seed(0)  # An ONNX file of an earlier run has these weights.
    config = VibeVoiceAcousticTokenizerEncoderConfig(layer_scale_init_value=0.5)
    theirs = AutoModel.from_config(config).to(DEVICE)
    for weight in theirs.parameters():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
    theirs.bfloat16().float()  # The published weights are BF16 values.
    with DEVICE:
        ours = encoder_module.VibeVoiceAsrEncoder(config)
    ours.load_state_dict(theirs.state_dict())
    if not _GPU:
        ours.forward_class = native.NativeForward

    contenders = {**_peers(theirs, peers, piece_seconds), "ours float32": ours}
    if compile_blocks:
        contenders["ours compiled"] = compiled = copy.deepcopy(ours)
        for block in compiled.modules():
            is_block = isinstance(block, encoder_module.VibeVoiceAsrBlock)
            if is_block and block.width <= block.MAX_COMPILED_WIDTH:
                block.compile(dynamic=True)
    if torch.bfloat16 == _BF16:
        contenders |= _peers(copy.deepcopy(theirs).bfloat16(), peers, piece_seconds)
        contenders["ours BF16"] = copy.deepcopy(ours).bfloat16()
    if _GPU:
        for dtype in ("float32", "BF16"):
            encoder = contenders[f"ours {dtype}"]
            contenders[f"ours in plain torch {dtype}"] = copy.deepcopy(encoder)
            fused = load_with_triton("fused").FusedForward
            cast(nn.Module, encoder).forward_class = fused
    return contenders, ours


def _dtype_of(contender: str) -> torch.dtype:
    return torch.bfloat16 if contender.endswith("BF16") else torch.float32


def _rows(
    case: str,
    gflop: float,
    seconds: dict[str, Spread],
    costs: dict[str, Cost],
    rates: dict[torch.dtype, Spread],
) -> list[report.Row]:
    """One case's rows. The peers of BF16 include float32, which may be faster."""
    rows = []
    for name, own in seconds.items():
        gflops = Spread(gflop / value for value in own.values)
        row = {"case": case, "contender": name, "seconds": own, "GFLOPS": gflops}
        row["GFLOPS / matmul"] = gflops.over(rates[_dtype_of(name)])
        peers = [
            time
            for peer, time in seconds.items()
            if peer.startswith(PEER)
            and _dtype_of(peer) in (_dtype_of(name), torch.float32)
        ]
        if peers and not name.startswith(PEER):
            row["speed / fastest peer"] = min(peers).over(own)
        if cost := costs.get(name):
            row["extra MB"] = cost.allocated / 1e6
            row["extra resident MB"] = cost.resident / 1e6
        rows.append(row)
    return rows


def _parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, nargs="*", default=[2, 10, 60, 600])
    add("--clips", type=int, default=16, help="of 2 to 10 s, at once")
    add(
        "--all-up-to",
        type=int,
        default=600 if _GPU else 60,
        help="on longer recordings, run only ours",
    )
    add("--repeats", type=int, default=5 if _GPU else 3)
    add("--one-dtype", action="store_true", help="only that in which we run here")
    add("--compile", action="store_true", help="add our compiled mode")
    add(
        "--peers",
        nargs="*",
        choices=["compiled"] if _GPU else ["compiled", "onnx"],
        default=[],
        help="other ways to run Transformers, which take minutes to build once",
    )
    add(
        "--piece-seconds",
        type=float,
        default=_PIECE_SECONDS,
        help="how much of a clip a peer takes at once",
    )
    add(
        "--memory",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="measure memory too, which on a CPU takes one more run of each",
    )
    add("--output", type=Path, default=Path("build/benchmarks/encoder"))
    return parser.parse_args()


def main() -> None:
    args = _parse_args()
    load_kernels()
    torch.set_grad_enabled(False)
    contenders, ours = build(args.compile, args.peers, args.piece_seconds)
    cases = {f"{seconds:g} s": [round(seconds * RATE)] for seconds in args.seconds}
    if args.clips:
        lengths = torch.linspace(2 * RATE, 10 * RATE, args.clips).long()
        cases[f"{args.clips} clips"] = lengths[torch.randperm(args.clips)].tolist()

    # This also warms each contender up. On a CPU, a peer takes it in two pieces.
    probe = [0.05 * torch.randn((_PIECE_SECONDS + 1) * RATE, device=DEVICE)]
    (exact,) = contenders[f"{PEER} float32"](probe)
    if args.one_dtype:
        contenders = {k: v for k, v in contenders.items() if _dtype_of(k) == _BF16}
    outputs = {name: encode(probe)[0].float() for name, encode in contenders.items()}
    errors = {k: float((v - exact).norm() / exact.norm()) for k, v in outputs.items()}

    runs = [
        (case, name)
        for case, lengths in cases.items()
        for name in contenders
        if name.startswith("ours") or max(lengths) <= args.all_up_to * RATE
    ]
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    costs: dict[str, dict[str, Cost]] = defaultdict(dict)
    products: dict[torch.dtype, list[float]] = {_dtype_of(n): [] for n in contenders}
    for repeat in range(args.repeats):
        for dtype, samples in products.items():
            samples.append(matmul_gflops(dtype))
        # Every other round goes backwards, so that a steady drift favours nobody.
        for case, name in (progress := tqdm(runs[:: -1 if repeat % 2 else 1])):
            progress.set_description(f"Round {repeat + 1}: {case}, {name}")
            clips = [0.05 * torch.randn(n, device=DEVICE) for n in cases[case]]
            work = partial(contenders[name], clips)
            if args.memory and not repeat:
                costs[case][name] = cost = measure(work)
                seconds[case][name].append(cost.seconds)
            else:
                seconds[case][name].append(seconds_of(work))

    rates = {dtype: Spread(samples) for dtype, samples in products.items()}
    rows = []
    for case, samples_of in seconds.items():
        gflop = sum(cases[case]) * gflop_per_frame(ours) / _HOP
        spreads = {name: Spread(samples) for name, samples in samples_of.items()}
        rows += _rows(case, gflop, spreads, costs[case], rates)
    for row in rows:
        row["relative error"] = errors[row["contender"]]
    report.write(
        args.output,
        rows,
        ["GFLOPS", "extra MB" if args.memory else "GFLOPS / matmul"],
        ["GFLOPS", "extra resident MB"],
        threads=torch.get_num_threads(),
        native_ops=native.ISA if native.is_loaded() else None,
        piece_seconds=args.piece_seconds,
        matmul_gflops=rates.get(torch.float32),
        bf16_matmul_gflops=rates.get(torch.bfloat16),
    )


if __name__ == "__main__":
    main()
