# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures what profiling with chunk-length dummy audio costs at engine start-up.

Run it from the root of the checkout:

    python -m benchmarks.audio_dummy_startup --output startup.json

"After" is the checkout. "Before" is a copy of it whose audio models are those of
the git revision `--before`. Each start is a fresh process, forked from one that
has only imported vLLM.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from tqdm import tqdm

VIBEVOICE = "VibeVoice-ASR"
# The modules that size each model's dummy audio, and the lengths to try.
MODELS = {
    "Qwen2-Audio": ("qwen2_audio", (30, 300)),
    "Qwen2.5-Omni": ("qwen2_5_omni_thinker", (30, 300)),
    "Qwen3-Omni": ("qwen3_omni_moe_thinker", (30, 300)),
    "Qwen3-ASR": ("qwen3_asr", (30, 300)),
    "Kimi-Audio": ("kimi_audio", (30, 300)),
    VIBEVOICE: (None, (600, 3600)),
}
ENGINE_ARGS: dict[str, Any] = dict(
    load_format="dummy",
    dtype="float32",
    enforce_eager=True,
    max_model_len=32_768,
    max_num_batched_tokens=2048,
    max_num_seqs=16,
    limit_mm_per_prompt={"audio": 1, "image": 0, "video": 0},
    # A cache of a fixed size in bytes would turn profiling off.
    num_gpu_blocks_override=264,
    block_size=128,
    gpu_memory_utilization=0.3,
)
ENVIRONMENT = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "CRITICAL"}
MEASURES = ("wall_s", "cpu_s", "peak_rss_mib")


class Case(NamedTuple):
    model: str
    seconds: int
    folder: Path
    engine_args: dict[str, Any]


def write_checkpoint(case: Case) -> None:
    if case.model == VIBEVOICE:
        from benchmarks.vibevoice_asr.harness import checkpoints

        tokenizer = checkpoints.small_tokenizer()
        checkpoints.save_hf(checkpoints.random_model(tokenizer), tokenizer, case.folder)
    else:
        from benchmarks.whisper_audio_checkpoints import WRITERS

        WRITERS[case.model](case.folder, case.seconds)


def start_engine(case: Case) -> dict[str, Any]:
    from benchmarks.whisper_audio_checkpoints import (
        imported_model,
    )
    from vllm import LLM

    args = dict(case.engine_args)
    if case.model == VIBEVOICE:
        args["mm_processor_kwargs"] = {"chunk_length": case.seconds}
    profiled: list[int] = []

    with imported_model(case.folder) as model_cls:
        encode = model_cls.embed_multimodal

        def record(self: Any, **inputs: object) -> Any:
            clips = encode(self, **inputs)
            profiled.extend(map(len, clips))
            return clips

        with patch.object(model_cls, "embed_multimodal", record):
            wall, cpu = time.perf_counter(), time.process_time()
            try:
                LLM(str(case.folder), **args)
            except ValueError as error:
                return {"error": str(error)}
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu

    if not profiled:
        raise RuntimeError("The engine started without profiling an encoder.")
    return {
        "wall_s": wall,
        "cpu_s": cpu,
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "profiled_tokens": profiled,
    }


def import_vllm(roots: list[Path]) -> None:
    sys.path[:0] = map(str, roots)
    for module in ("entrypoints.llm", "v1.engine.core", "v1.worker.gpu_worker"):
        import_module(f"vllm.{module}")


def in_fork(function: Any, case: Case) -> Any:
    with ProcessPoolExecutor(1, get_context("fork")) as child:
        return child.submit(function, case).result()


def launcher(*roots: Path) -> ProcessPoolExecutor:
    """A process that has imported the first `vllm` package among `roots`."""
    return ProcessPoolExecutor(1, get_context("spawn"), import_vllm, (list(roots),))


def copy_with_old_models(checkout: Path, revision: str, target: Path) -> None:
    shutil.copytree(checkout / "vllm", target / "vllm")
    for module, _ in MODELS.values():
        if module:
            path = f"vllm/model_executor/models/{module}.py"
            show = ["git", "-C", str(checkout), "show", f"{revision}:{path}"]
            (target / path).write_bytes(subprocess.check_output(show))


def summarize(runs: list[dict[str, Any]]) -> dict[str, Any]:
    if failures := [run for run in runs if "error" in run]:
        return failures[0]
    medians = {key: round(median(run[key] for run in runs), 2) for key in MEASURES}
    return {**medians, "profiled_tokens": runs[0]["profiled_tokens"], "runs": runs}


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[dict[str, Any]]:
    checkout = Path.cwd()
    copy_with_old_models(checkout, args.before, scratch)
    cases = [
        Case(model, seconds, scratch / f"{model}-{seconds}", args.engine_args)
        for model in args.models
        for seconds in MODELS[model][1]
    ]
    with (
        launcher(scratch, checkout) as before,
        launcher(checkout) as after,
        tqdm(total=2 * args.repeats * len(cases), unit="start") as progress,
    ):
        for case in cases:
            progress.set_description(f"{case.model}, {case.seconds} s")
            after.submit(in_fork, write_checkpoint, case).result()
            runs: dict[str, list[dict[str, Any]]] = {"before": [], "after": []}
            for _ in range(args.repeats):
                for name, pool in (("before", before), ("after", after)):
                    runs[name].append(pool.submit(in_fork, start_engine, case).result())
                    progress.update()
            summaries = {name: summarize(results) for name, results in runs.items()}
            yield {"model": case.model, "seconds": case.seconds, **summaries}


def describe(summary: dict[str, Any]) -> str:
    if "error" in summary:
        return f"fails: {summary['error']}"
    tokens = summary["profiled_tokens"]
    return (
        "{wall_s:.1f} s, {cpu_s:.1f} CPU s, {peak_rss_mib:.0f} MiB".format(**summary)
        + f", profiled {len(tokens)} x {max(tokens)} tokens"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--before", default="release", help="a git revision")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=3, help="starts per median")
    parser.add_argument("--output", type=Path, required=True, help="a JSON file")
    parser.add_argument(
        "--engine-args",
        type=lambda text: ENGINE_ARGS | json.loads(text),
        default=ENGINE_ARGS,
        help="a JSON object of arguments for LLM, laid over the benchmark's own",
    )
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    results = []
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, ENVIRONMENT):
        for result in measure(args, Path(scratch)):
            for name in ("before", "after"):
                label = f"{result['model']}, {result['seconds']} s, {name}"
                tqdm.write(f"{label}: {describe(result[name])}")
            results.append(result)
            report = {"engine_args": args.engine_args, "results": results}
            args.output.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
