# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Serve the same clips with this model, the Transformers back end, and `generate`.

With no --model, it makes a checkpoint with the full-size encoders, a small decoder
and random weights. Flags that are not listed here go to both servers.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from . import report
from .contenders import Generate, Served
from .harness import checkpoints
from .harness.audio import RATE, sound, user
from .harness.server import encoder_cache_flag, serve
from .measure import DEVICE, peak_of
from .standalone import encoder_module
from .watch import longest_stall, tree_bytes

GPU = torch.cuda.is_available()
SERVERS = {"ours": "vllm", "Transformers back end": "transformers"}
# name: concurrency, and the seconds of each clip
Cases = dict[str, tuple[int, list[float]]]


def make_cases(args: argparse.Namespace) -> Cases:
    cases: Cases = {f"{s:g} s, 1 at once": (1, [s] * args.rounds) for s in args.seconds}
    # The same lengths at every concurrency, so that the rows can be compared.
    clips = max(args.concurrency, default=0) * args.rounds
    lengths = np.linspace(args.mixed[0], args.mixed[1], clips)
    shuffled = np.random.default_rng(0).permutation(lengths).tolist()
    for concurrency in args.concurrency:
        cases[f"mixed, {concurrency} at once"] = (concurrency, shuffled)
    return cases


def memory_bytes(pid: int) -> int:
    if not GPU:
        return tree_bytes(pid)
    free, total = torch.accelerator.get_memory_info()
    return total - free


def run_cases(
    name: str, contender: Served | Generate, cases: Cases
) -> Iterator[report.Row]:
    # No clip comes twice, so that no cache has anything to give.
    seeds = count()
    contender.run([sound(RATE, next(seeds))], 1)
    for case, (concurrency, lengths) in tqdm(cases.items(), desc=name):
        audios = [sound(round(seconds * RATE), next(seeds)) for seconds in lengths]
        with peak_of(lambda: memory_bytes(contender.pid), interval=0.5) as memory:
            timings = contender.run(audios, concurrency)
        start = min(timing.start for timing in timings)
        elapsed = max(timing.start + timing.tokens[-1] for timing in timings) - start
        latencies = [timing.tokens[-1] for timing in timings]
        yield {
            "case": case,
            "contender": name,
            "audio s / s": sum(lengths) / elapsed,
            "first token s": float(np.median([t.tokens[0] for t in timings])),
            "first segment s": float(np.median([t.first_segment for t in timings])),
            "p50 s": float(np.percentile(latencies, 50)),
            "p99 s": float(np.percentile(latencies, 99)),
            "peak GB": memory.value / 1e9,
            "prompt tokens": sum(timing.prompt_tokens or 0 for timing in timings),
        }


def stall_and_reuse(ours: Served, seconds: float) -> dict[str, float]:
    audio = sound(round(seconds * RATE), seed=10**6)
    with longest_stall(ours.server, ours.model) as stall:
        first = ours.time_one(audio)
    again = ours.time_one(audio, context="other hotwords")
    return {
        f"longest stall beside a {seconds:g} s clip, s": stall.value,
        "its first token, s": first.tokens[0],
        "its first token again with other hotwords, s": again.tokens[0],
    }


def stall_with_separate_encoder(
    model: str, flags: list[str], env: dict[str, str], seconds: float
) -> dict[str, float]:
    """As vLLM's proxy does it: first to the encoder's server, then to the other."""
    audio = sound(round(seconds * RATE), seed=10**6)
    # The CPU runner refuses `ec_producer`, which leaves the decoder out.
    role = "ec_producer" if GPU else "ec_both"
    # At its start, a producer encodes the longest recording that it would take.
    flags = [*flags, f"--mm-processor-kwargs.chunk_length={math.ceil(seconds)}"]
    with (
        tempfile.TemporaryDirectory() as cache,
        serve(model, *flags, encoder_cache_flag(role, cache), env=env) as encoder,
        serve(model, *flags, encoder_cache_flag("ec_consumer", cache), env=env) as main,
        longest_stall(main, model) as stall,
    ):
        start = time.perf_counter()
        encoder.client.chat.completions.create(
            model=model, messages=[user(audio)], max_tokens=1
        )
        timing = Served(main, model).time_one(audio)
    return {
        "longest stall with a separate encoder, s": stall.value,
        "first token with it, s": timing.start + timing.tokens[0] - start,
    }


def benchmark(args: argparse.Namespace, model: str, flags: list[str]) -> None:
    cases, facts = make_cases(args), {}
    rows: list[report.Row] = []
    flags = [f"--dtype={args.dtype}", *flags]
    # Every contender gets every core.
    env = {} if GPU else {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    if not GPU:
        flags = [
            "--skip-mm-profiling",
            "--enforce-eager",
            "--max-model-len=8192",
            *flags,
        ]
    for name, implementation in SERVERS.items():
        with serve(model, f"--model-impl={implementation}", *flags, env=env) as server:
            contender = Served(server, model)
            rows += run_cases(name, contender, cases)
            if name == "ours":
                facts = stall_and_reuse(contender, args.stall_seconds)
    if getattr(args, "separate_encoder", False):
        facts |= stall_with_separate_encoder(model, flags, env, args.stall_seconds)
    rows += run_cases("generate", Generate(model, args.dtype), cases)

    ours = {row["case"]: row for row in rows if row["contender"] == "ours"}
    for row in rows[len(ours) :]:
        own = ours[row["case"]]
        row["our throughput / its"] = own["audio s / s"] / row["audio s / s"]
        row["its first token / ours"] = row["first token s"] / own["first token s"]
    plotted = ["audio s / s", "first segment s", "peak GB"]
    name = args.model or "full-size encoders, small decoder, random weights"
    report.write(args.output, rows, plotted, model=name, flags=flags, **facts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", help="in the -HF layout, which the peers need")
    # Emulated BF16 would slow the peers down and not us, which would flatter us.
    dtype = encoder_module.VibeVoiceAsrAudioTower.dtype_for(torch.bfloat16, DEVICE.type)
    parser.add_argument("--dtype", default=str(dtype).removeprefix("torch."))
    parser.add_argument("--seconds", type=float, nargs="*", default=[10, 60])
    parser.add_argument("--concurrency", type=int, nargs="*", default=[1, 4, 16])
    parser.add_argument(
        "--mixed", type=float, nargs=2, default=[2, 10], metavar=("SHORTEST", "LONGEST")
    )
    parser.add_argument("--rounds", type=int, default=8 if GPU else 1)
    parser.add_argument("--stall-seconds", type=float, default=3600 if GPU else 60)
    parser.add_argument(
        "--separate-encoder",
        action="store_true",
        help="also time the stall with two servers, which must both fit in memory",
    )
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/serving"))
    args, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        if not args.model:
            tokenizer = checkpoints.small_tokenizer()
            model = checkpoints.random_model(tokenizer, encoder={})
            checkpoints.save_hf(model.bfloat16(), tokenizer, Path(folder))
            del model
        benchmark(args, args.model or folder, flags)


if __name__ == "__main__":
    main()
