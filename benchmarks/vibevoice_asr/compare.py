# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Check that vLLM's transcripts of some files are those of Transformers.

Both decode greedily, from the same samples, with the acoustic noise off. vLLM runs
first and stops, so that one copy of the weights is in memory at a time. Flags that
are not listed here go to `vllm serve`.
"""

import argparse
import difflib
import sys
from pathlib import Path

import huggingface_hub
import pybase64
import torch
from tqdm import tqdm
from transformers import AutoTokenizer

from tests.models.vibevoice_asr import reference
from tests.models.vibevoice_asr.audio import RATE
from tests.models.vibevoice_asr.checkpoints import load_reference
from tests.models.vibevoice_asr.server import serve
from vllm.multimodal.media.audio_stream import load_audio_stream


def vllm_answers(args: argparse.Namespace, flags: list[str]) -> list[str]:
    answers = []
    with serve(args.model, f"--dtype={args.dtype}", *flags) as server:
        for path in tqdm(args.files, desc="vLLM"):
            url = f"data:audio/any;base64,{pybase64.b64encode_as_string(path.read_bytes())}"
            content = [{"type": "audio_url", "audio_url": {"url": url}}]
            completion = server.client.chat.completions.create(
                model=args.model,
                messages=[{"role": "user", "content": content}],  # type: ignore[list-item,misc]
                max_tokens=args.max_tokens,
            )
            answers.append(completion.choices[0].message.content or "")
    return answers


def transformers_answers(args: argparse.Namespace) -> list[str]:
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(args.model))
    has_tokenizer = (folder / "tokenizer.json").exists()
    tokenizer = AutoTokenizer.from_pretrained(folder if has_tokenizer else "Qwen/Qwen2.5-7B")
    model = load_reference(folder, getattr(torch, args.dtype), tokenizer)
    model = model.to(torch.accelerator.current_accelerator(True) or "cpu")
    return [
        reference.transcribe(
            model, tokenizer, load_audio_stream(path, sr=RATE)[0], args.max_tokens
        )
        for path in tqdm(args.files, desc="Transformers")
    ]


def report(files: list[Path], ours: list[str], theirs: list[str]) -> int:
    """Print each file's verdict, and return how many differ."""
    for path, mine, other in zip(files, ours, theirs, strict=True):
        print(f"{path}: {'the same' if mine == other else 'DIFFERENT'}")
        lines = (text.replace("},", "},\n").splitlines() for text in (other, mine))
        for line in difflib.unified_diff(*lines, "Transformers", "vLLM", lineterm=""):
            print(line)
    return sum(mine != other for mine, other in zip(ours, theirs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="microsoft/VibeVoice-ASR")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16"],
        default="float32",
        help="in bfloat16, rounding alone changes a word now and then",
    )
    parser.add_argument("--max-tokens", type=int, default=24_000)
    args, flags = parser.parse_known_args()
    ours = vllm_answers(args, flags)
    return 1 if report(args.files, ours, transformers_answers(args)) else 0


if __name__ == "__main__":
    sys.exit(main())
