# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a large Chat request costs the API server, and how long others wait for it.

    python -m benchmarks.vibevoice_asr.bodies --megabytes 250 500

The audio is too long for the model, so each request is refused and the engine idles.
VLLM_HTTP_MAX_REQUEST_BODY_SIZE=0 gives the same figures with no limit on a body.
"""

import argparse
import json
import time
from collections.abc import Iterator

import httpx
import numpy as np
import psutil

from .harness.audio import encode, user
from .harness.server import SMALL, Server, serve
from .measure import peak_of


def _write_body(megabytes: int) -> bytes:
    samples = np.zeros(megabytes * 10**6 * 3 // 8, np.int16)
    audio = encode(samples, 16000, subtype="PCM_16")
    return json.dumps({"messages": [user(audio)]}).encode()


def _chunks(body: bytes) -> Iterator[bytes]:
    for start in range(0, len(body), 2**20):
        yield body[start : start + 2**20]


def _measure(server: Server, body: bytes, has_length: bool, repeats: int) -> str:
    process = psutil.Process(server.process.pid)
    headers = {"content-type": "application/json"}
    if has_length:
        headers["content-length"] = str(len(body))

    def health_seconds() -> float:
        start = time.perf_counter()
        client.get("/health").raise_for_status()
        return time.perf_counter() - start

    before, cpu = process.memory_info().rss, sum(process.cpu_times()[:2])
    with (
        httpx.Client(base_url=server.url, timeout=None) as client,
        peak_of(health_seconds, 0.1) as stall,
        peak_of(lambda: process.memory_info().rss) as peak,
    ):
        for _ in range(repeats):
            answer = client.post(
                "/v1/chat/completions", content=_chunks(body), headers=headers
            )
    cpu = sum(process.cpu_times()[:2]) - cpu
    time.sleep(5)
    return (
        f"status {answer.status_code}, {cpu / repeats:.2f} CPU-s each, "
        f"/health waited {stall.value:.2f} s, "
        f"peak {(peak.value - before) / 1e6:.0f} MB, "
        f"held after 5 s {(process.memory_info().rss - before) / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="demo/miniature")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[250, 500])
    parser.add_argument("--repeats", type=int, default=4)
    args = parser.parse_args()
    with serve(args.model, *SMALL) as server:
        _measure(server, _write_body(1), True, 1)
        for megabytes in args.megabytes:
            body = _write_body(megabytes)
            for kind, has_length in ("with a length", True), ("in chunks", False):
                figures = _measure(server, body, has_length, args.repeats)
                print(f"{megabytes} MB {kind}: {figures}", flush=True)


if __name__ == "__main__":
    main()
