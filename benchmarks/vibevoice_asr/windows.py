# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An hour in one pass and in windows, and ten hours: steps, time and memory.

The checkpoint is tiny, but its answers have the real size: four speakers take
turns of 30 s and 150 tokens. It cannot hear where the audio ends, so the server
stops it one segment later. Flags that are not listed here go to the server.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch

from . import report
from .harness import checkpoints
from .harness.audio import RATE, sound
from .harness.server import Server, serve
from .long_audio import watch

_SPEAKERS = 4
_SEGMENT_S, _SEGMENT_TOKENS = 30, 150
_COUNTERS = {
    "windows": "vllm:transcription_windows_total",
    "engine steps": "vllm:iteration_tokens_total_count",
    "tokens": "vllm:generation_tokens_total",
    "linking s": "vllm:transcription_linking_seconds_total",
}


def _answer(seconds: int) -> list[str]:
    """A token for each piece. No piece comes twice."""
    pieces = ["[ "]
    for index, start in enumerate(range(0, seconds, _SEGMENT_S)):
        times = f'"Start":{start},"End":{start + _SEGMENT_S}'
        pieces.append(f'{{{times},"Speaker":{index % _SPEAKERS},"Content":"So')
        pieces += [f" {len(pieces) + i:05x}" for i in range(_SEGMENT_TOKENS - 2)]
        pieces.append(f' {index}."}},')
    return pieces


@torch.no_grad()
def save_checkpoint(folder: Path, seconds: int = 3780) -> Path:
    """Its layers are zero, and its head looks each token up from the last."""
    tokenizer = checkpoints.small_tokenizer()
    tokenizer.add_tokens(pieces := _answer(seconds))
    sizes = {"num_hidden_layers": 1, "max_position_embeddings": 65536}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    model = checkpoints.random_model(
        tokenizer,
        encoder={"num_filters": 1, "depths": [0] * 7},
        decoder={**checkpoints.SMALL_DECODER, **sizes, **heads},
    )
    for name, weight in model.named_parameters():
        if "embed_tokens" not in name:
            weight.fill_(name.endswith("norm.weight"))
    codes, head = model.model.language_model.embed_tokens.weight, model.lm_head.weight
    ids = [tokenizer.encode("\n")[-1], *map(tokenizer.get_vocab().get, pieces)]
    head[ids[1:]] = codes[ids[:-1]]
    checkpoints.save_original(model, folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_minutes(path: Path, minutes: int, seed: int) -> Path:
    """No two windows are alike, so none is served from a cache."""
    minute, rng = sound(60 * RATE, seed), np.random.default_rng(seed)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for _ in range(minutes):
            file.write(np.roll(minute, rng.integers(len(minute))))
    return path


def _transcribe(server: Server, path: Path, fields: dict[str, int]) -> None:
    with path.open("rb") as file:
        answer = server.client.audio.transcriptions.with_raw_response.create(
            model="m", file=file, response_format="diarized_json", extra_body=fields
        ).http_response.json()
    if answer["finish_reason"] != "stop":
        raise RuntimeError(answer["warnings"])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=int, default=60, help="of the one pass")
    parser.add_argument("--longer", type=int, default=10, help="times as long")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/windows"))
    args, flags = parser.parse_known_args(argv)
    windows = {"window_seconds": 300}
    runs = [
        ("one pass", args.minutes, {}),
        ("windows", args.minutes, windows),
        ("windows", args.minutes * args.longer, windows),
    ]

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        model, path = save_checkpoint(Path(scratch, "model")), Path(scratch, "a.wav")
        flags = ["--enforce-eager", "--dtype=float32", "--served-model-name=m", *flags]
        for contender, minutes, fields in runs:
            # A server of its own, or it would reuse memory that the last run freed.
            with serve(model, *flags) as server:
                _transcribe(server, write_minutes(path, 1, 0), {"window_seconds": 40})
                write_minutes(path, minutes, 1)
                before = {key: server.metric(name) for key, name in _COUNTERS.items()}
                row = {"case": f"{minutes} min", "contender": contender}
                cost = watch(server, partial(_transcribe, server, path, fields))
                counts = {k: server.metric(n) - before[k] for k, n in _COUNTERS.items()}
                rows.append(row | counts | cost)
    report.write(args.output, rows, ["engine steps", "seconds", "front-end MB"])


if __name__ == "__main__":
    main()
