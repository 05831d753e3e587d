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
import torch
from tqdm import tqdm
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from vllm.multimodal.media.audio_stream import load_audio_stream

from .harness import reference
from .harness.audio import RATE, user
from .harness.checkpoints import load_reference
from .harness.server import serve


def vllm_answers(args: argparse.Namespace, flags: list[str]) -> list[list[int]]:
    """As tokens, since a server holds back the bytes of an unfinished character."""
    answers = []
    with serve(args.model, f"--dtype={args.dtype}", *flags) as server:
        for path in tqdm(args.files, desc="vLLM"):
            completion = server.client.chat.completions.create(
                model=args.model,
                messages=[user(path.read_bytes())],
                max_tokens=args.max_tokens,
                extra_body={"return_token_ids": True},
            )
            answers.append(completion.model_dump()["choices"][0]["token_ids"])
    return answers


def transformers_answers(
    args: argparse.Namespace, folder: Path, tokenizer: PreTrainedTokenizerBase
) -> list[str]:
    model = load_reference(folder, getattr(torch, args.dtype), tokenizer)
    model.to(torch.accelerator.current_accelerator(True) or "cpu")  # type: ignore[arg-type]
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
        a, b = (text.replace("},", "},\n").splitlines() for text in (other, mine))
        for line in difflib.unified_diff(a, b, "Transformers", "vLLM", lineterm=""):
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
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(args.model))
    source = folder if (folder / "tokenizer.json").exists() else "Qwen/Qwen2.5-7B"
    tokenizer = AutoTokenizer.from_pretrained(source)

    ours = tokenizer.batch_decode(vllm_answers(args, flags), skip_special_tokens=True)
    theirs = transformers_answers(args, folder, tokenizer)
    return 1 if report(args.files, ours, theirs) else 0


if __name__ == "__main__":
    sys.exit(main())
