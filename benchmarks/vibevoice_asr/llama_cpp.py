# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Times the decoder on a CPU beside llama.cpp, with random weights of one shape."""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from transformers import PreTrainedConfig

from . import report
from .contenders import Served
from .harness.checkpoints import SMALL_ENCODER
from .harness.sized import real_width
from .rounds import THREADS, Results, Sample, Setup, take_turns

_PROMPT_TOKENS, _SEQUENCES = 256, 12
# Not all of ours are timed, as the sequences begin at different steps.
_OUR_STEPS, _PEER_STEPS = 12, 4
_PREFILL = f"prefill of {_PROMPT_TOKENS}"
_OURS = "ours, BF16"
_TYPES = (gguf.GGMLQuantizationType.BF16, gguf.GGMLQuantizationType.Q8_0)


def _shapes(config: PreTrainedConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A Qwen2 decoder's tensors, by llama.cpp's names."""
    width, inner = config.hidden_size, config.intermediate_size
    shared = width // config.num_attention_heads * config.num_key_value_heads
    yield "token_embd.weight", (config.vocab_size, width)
    for i in range(config.num_hidden_layers):
        for name, outputs in ("q", width), ("k", shared), ("v", shared):
            yield f"blk.{i}.attn_{name}.weight", (outputs, width)
            yield f"blk.{i}.attn_{name}.bias", (outputs,)
        yield f"blk.{i}.attn_output.weight", (width, width)
        yield f"blk.{i}.ffn_gate.weight", (inner, width)
        yield f"blk.{i}.ffn_up.weight", (inner, width)
        yield f"blk.{i}.ffn_down.weight", (width, inner)
        yield f"blk.{i}.attn_norm.weight", (width,)
        yield f"blk.{i}.ffn_norm.weight", (width,)
    yield "output_norm.weight", (width,)
    yield "output.weight", (config.vocab_size, width)


def save_gguf(
    config: PreTrainedConfig, kind: gguf.GGMLQuantizationType, path: Path
) -> None:
    writer = gguf.GGUFWriter(path, "qwen2", use_temp_file=True)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    random = np.random.default_rng(0)
    for name, (rows, *columns) in _shapes(config):
        if not columns:
            writer.add_tensor(name, np.ones(rows, np.float32))
            continue
        # Repeating a few rows is far quicker than drawing and quantising all.
        few = random.normal(0, 0.02, (64, *columns)).astype(np.float32)
        weight = np.tile(gguf.quantize(few, kind), (rows // len(few), 1))
        writer.add_tensor(name, weight, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _time_llama_cpp(program: Path, model: Path) -> Sample:
    """Its own benchmark, which leaves out sampling and HTTP.

    Its prefill skips most of the last layer, so a shallow model flatters it.
    """
    sizes = f"-npp {_PROMPT_TOKENS} -ntg {_PEER_STEPS} -npl 1,{_SEQUENCES} -c 4096"
    # With these, the sequences share one prompt, as ours do through the prefix cache.
    flags = f"{sizes} -pps --kv-unified -t {THREADS} --output-format jsonl"
    done = subprocess.run(
        [program, "-m", model, *flags.split()], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{program} failed: {done.stderr[-2000:]}")
    runs = [json.loads(x) for x in done.stdout.splitlines() if x.startswith("{")]
    steps = {f"step of {run['pl']}": run["t_tg"] / _PEER_STEPS for run in runs}
    return {_PREFILL: min(run["t_pp"] for run in runs), **steps}


def _time_ours(setup: Setup, served: Served) -> Sample:
    """Through the server, on a prompt that it has not seen."""
    prompt = [next(setup.seeds), *range(_PROMPT_TOKENS - 1)]
    start = time.perf_counter()
    served.server.client.completions.create(
        model=served.model, prompt=prompt, max_tokens=1, temperature=0
    )
    sample = {_PREFILL: time.perf_counter() - start}
    for count in 1, _SEQUENCES:
        prompts = [[*prompt, i] for i in range(count)]
        sample[f"step of {count}"] = served.step_seconds(prompts, _OUR_STEPS)
    return sample


def _rows(results: Results) -> list[report.Row]:
    return [
        {
            "case": case,
            "contender": name,
            "seconds": own[case],
            "time / ours": own[case].over(ours),
        }
        for case, ours in results[_OURS].items()
        for name, own in results.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "programs",
        nargs="*",
        type=Path,
        default=[Path("llama-batched-bench")],
        help="builds of llama-batched-bench; default: the one on PATH",
    )
    add("--layers", type=int, default=8, help="all contenders are in memory at once")
    add("--repeats", type=int, default=2)
    add("--output", type=Path, default=Path("build/benchmarks/decoder"))
    parser.set_defaults(small=False, dtype="bfloat16")
    args = parser.parse_args()

    with Setup("llama_cpp", args, []) as setup:
        model = setup.save_model(SMALL_ENCODER, real_width(args.layers), dummy=True)
        contenders = {_OURS: partial(_time_ours, setup, setup.serve())}
        contenders[_OURS]()
        for kind in _TYPES:
            path = setup.folder / f"{kind.name}.gguf"
            save_gguf(model.config.get_text_config(), kind, path)
            for program in args.programs:
                name = f"{program}, {kind.name}"
                contenders[name] = partial(_time_llama_cpp, program, path)
        *_, results = take_turns(contenders, args.repeats)
        setup.write(_rows(results), ["seconds", "time / ours"])


if __name__ == "__main__":
    main()
