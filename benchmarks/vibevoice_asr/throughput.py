# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compares VibeVoice-ASR's throughput with that of the Transformers back end.

    python -m benchmarks.vibevoice_asr.throughput [flags of vllm serve]

Both servers get the same clips at once, and write the same number of tokens.
"""

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .harness.audio import RATE, sound, user
from .harness.server import serve

# What the model writes for an ordinary meeting.
_TOKENS_PER_SECOND = 410 / 60


def _measure(args: argparse.Namespace, flags: Sequence[str]) -> float:
    """The seconds of audio that a server transcribes in a second."""
    tokens = round(args.seconds * _TOKENS_PER_SECOND)
    samples = round(args.seconds * RATE)
    # No two clips are alike, so that no cache helps.
    clips = [user(sound(samples, seed)) for seed in range(2 * args.clips)]
    with serve(args.model, *flags) as server, ThreadPoolExecutor(args.clips) as pool:
        client = server.client

        def transcribe(clip: object) -> None:
            body = {"messages": [clip], "max_tokens": tokens, "ignore_eos": True}
            client.post("/chat/completions", body=body, cast_to=object)

        # The first half warms the server up.
        list(pool.map(transcribe, clips[: args.clips]))
        start = time.perf_counter()
        list(pool.map(transcribe, clips[args.clips :]))
        return float(args.clips * args.seconds / (time.perf_counter() - start))


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    # The Transformers back end reads only this layout.
    parser.add_argument("--model", default="microsoft/VibeVoice-ASR-HF")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=30)
    args, flags = parser.parse_known_args()

    ours = _measure(args, ["--model-impl=vllm", *flags])
    peer = _measure(args, ["--model-impl=transformers", *flags])
    print(f"vLLM's implementation: {ours:.1f} s of audio a second")
    print(f"Transformers back end: {peer:.1f} s of audio a second")
    print(f"Ratio: {ours / peer:.2f}")


if __name__ == "__main__":
    _main()
