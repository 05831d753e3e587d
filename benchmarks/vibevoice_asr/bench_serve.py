# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sends clips to a server with `vllm bench serve`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from .harness.audio import RATE


class Request(NamedTuple):
    audio: np.ndarray
    prompt: str
    output_tokens: int


def _write_dataset(path: Path, requests: Sequence[Request]) -> None:
    with path.open("w") as dataset:
        for i, request in enumerate(requests):
            audio = path.with_name(f"{i}.wav")
            soundfile.write(audio, request.audio, RATE)
            print(json.dumps(request._asdict() | {"audio": str(audio)}), file=dataset)


def bench_serve(
    url: str, tokenizer: str, requests: Sequence[Request], concurrency: int
) -> dict[str, Any]:
    """Its detailed result, whose lists are in the order of `requests`."""
    with tempfile.TemporaryDirectory() as folder:
        dataset, output = Path(folder, "clips.jsonl"), Path(folder, "result.json")
        _write_dataset(dataset, requests)
        command = [
            *(str(Path(sys.executable).with_name("vllm")), "bench", "serve"),
            f"--base-url={url}",
            f"--tokenizer={tokenizer}",
            "--backend=openai-chat",
            "--endpoint=/v1/chat/completions",
            "--enable-multimodal-chat",
            "--dataset-name=custom_audio",
            f"--dataset-path={dataset}",
            "--disable-shuffle",
            f"--num-prompts={len(requests)}",
            f"--max-concurrency={concurrency}",
            "--custom-output-len=-1",
            "--ignore-eos",
            "--temperature=0",
            "--save-result",
            "--save-detailed",
            f"--result-filename={output}",
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        result = json.loads(output.read_text())
    # It exits with 0 even then, and a refused request would pass for a fast one.
    if result["output_lens"] != [request.output_tokens for request in requests]:
        errors = sorted({error for error in result["errors"] if error})
        raise RuntimeError(f"The server did not answer every clip in full: {errors}")
    return result
