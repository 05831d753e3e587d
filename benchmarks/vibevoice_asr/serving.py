# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Serve this model beside the Transformers back end and `generate`.

  long     A minute in windows, in one pass, and by the peers.
  clips    Sixteen short clips at once, with a small decoder.
  stall    Another stream's longest wait beside a long pass.
  load     Throughput and latency under `vllm bench serve`, of --model or else of
           full-size encoders with a small decoder.

Each part writes OUTPUT-PART.json and .png after every round, and `load` writes
OUTPUT.json and .png. Flags that are not listed here go to every server.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from . import clips, recording, report, stall
from .contenders import Generate, Served
from .harness import checkpoints
from .harness.audio import RATE, sound, user
from .harness.server import encoder_cache_flag, serve
from .measure import peak_of
from .rounds import GPU, NATIVE_DTYPE, THREADS, Setup
from .watch import longest_stall, tree_bytes

PARTS = {
    "long": recording.compare,
    "clips": clips.compare,
    "stall": stall.compare,
}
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
    with longest_stall(ours.server, ours.model) as wait:
        first = ours.time_one(audio)
    again = ours.time_one(audio, context="other hotwords")
    return {
        f"longest stall beside a {seconds:g} s clip, s": wait.value,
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
        longest_stall(main, model) as wait,
    ):
        start = time.perf_counter()
        encoder.client.chat.completions.create(
            model=model, messages=[user(audio)], max_tokens=1
        )
        timing = Served(main, model).time_one(audio)
    return {
        "longest stall with a separate encoder, s": wait.value,
        "first token with it, s": timing.start + timing.tokens[0] - start,
    }


def benchmark(args: argparse.Namespace, model: str, flags: list[str]) -> None:
    cases, facts = make_cases(args), {}
    rows: list[report.Row] = []
    flags = [f"--dtype={args.dtype}", *flags]
    # Every contender gets every core.
    env = {} if GPU else {"OMP_NUM_THREADS": str(THREADS)}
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
    report.write(args.output, rows, plotted, (), model=name, flags=flags, **facts)


def _run_load(args: argparse.Namespace, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not args.model:
            tokenizer = checkpoints.small_tokenizer()
            encoder = checkpoints.SMALL_ENCODER if args.small else {}
            model = checkpoints.random_model(tokenizer, encoder)
            checkpoints.save_hf(model.bfloat16(), tokenizer, Path(folder))
            del model
        benchmark(args, args.model or folder, flags)


def _load_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    add = parser.add_argument_group("load", "Any of these selects it.").add_argument
    add("--model", help="in the -HF layout, which the peers need")
    add("--seconds", type=float, nargs="*", default=[10, 60])
    add("--concurrency", type=int, nargs="*", default=[1, 4, 16])
    add("--mixed", type=float, nargs=2, default=[2, 10], metavar=("SHORT", "LONG"))
    add("--rounds", type=int, default=8 if GPU else 1)
    add("--stall-seconds", type=float, default=3600 if GPU else 60)
    add(
        "--separate-encoder",
        action="store_true",
        help="also time the stall with two servers, which must both fit in memory",
    )
    return parser


def parse_args(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """This command's arguments, and the flags for its servers."""
    load = _load_parser()
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[load],
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=[*PARTS, "load"], help="default: all but load")
    add("--repeats", type=int, default=3, help="rounds in which contenders take turns")
    add("--layers", type=int, help="default: the most that fit in memory, up to 28")
    add("--small", action="store_true", help="a tiny model, to try the command")
    # Emulated BF16 would slow the peers down and not us, which would flatter us.
    dtype = str(NATIVE_DTYPE).removeprefix("torch.")
    add("--dtype", default=dtype, help="of the peers, and in load also ours")
    add("--output", type=Path, default=Path("build/benchmarks/serving"))
    for part in (recording, stall):
        part.add_arguments(parser)
    args, flags = parser.parse_known_args(argv)

    has_load_flags = load.parse_known_args(argv)[1] != argv
    if not args.parts:
        args.parts = ["load"] if has_load_flags else list(PARTS)
    if has_load_flags and "load" not in args.parts:
        parser.error("--model and the other flags of load need load among --parts.")
    return args, flags


def main(argv: list[str] | None = None) -> None:
    args, flags = parse_args(sys.argv[1:] if argv is None else argv)
    # `generate` runs in this process.
    torch.set_num_threads(THREADS)
    for part in args.parts:
        if part == "load":
            _run_load(args, flags)
        else:
            with Setup(part, args, flags) as setup:
                PARTS[part](setup)


if __name__ == "__main__":
    main()
