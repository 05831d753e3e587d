# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whether a long session costs as much at its end as at its start.

One session sends the recordings over and over through /v1/realtime, as fast as the
server takes them. Flags that are not listed here go to the server.
"""

import argparse
import asyncio
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

from . import report
from .harness.audio import RATE
from .harness.realtime import Call, open_call, packets
from .harness.server import Server, serve
from .watch import tree_bytes

_WARM_UP_MINUTES = 2


def _cpu_seconds(server: Server) -> float:
    root = psutil.Process(server.process.pid)
    return sum(sum(p.cpu_times()[:2]) for p in (root, *root.children(recursive=True)))


async def send_period(
    server: Server, call: Call, loop: np.ndarray, first: int, samples: int
) -> report.Row:
    audio = packets(np.resize(np.roll(loop, -first), samples), RATE)
    call.events.clear()
    start, cpu = time.perf_counter(), _cpu_seconds(server)
    for packet in audio:
        await call.append(packet)
    await call.commit()
    return {
        "seconds": time.perf_counter() - start,
        "server CPU s": _cpu_seconds(server) - cpu,
        "server MB": tree_bytes(server.process.pid) / 1e6,
        "words": sum(len(event["text"].split()) for event in call.received("segment")),
        "warnings": len(call.received("failed")),
    }


async def run_session(
    server: Server, loop: np.ndarray, minutes: float, periods: int
) -> list[report.Row]:
    rows, samples = [], round(60 * minutes * RATE)
    async with open_call(server.url) as call:
        for index in range(periods):
            case = f"{index * minutes:g} to {(index + 1) * minutes:g} min"
            cost = await send_period(server, call, loop, index * samples, samples)
            rows.append({"case": case, "contender": "one session", **cost})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--audio", type=Path, nargs="+", required=True, help="mono")
    parser.add_argument("--minutes", type=float, default=10, help="in each period")
    parser.add_argument("--periods", type=int, default=6)
    output = Path("build/benchmarks/live_hour")
    parser.add_argument("--output", type=Path, default=output)
    args, flags = parser.parse_known_args()

    clips = (soundfile.read(path, dtype="float32") for path in args.audio)
    loop = np.concatenate([soxr.resample(*clip, RATE) for clip in clips])
    with serve(args.model, "--enforce-eager", *flags) as server:
        # A cold start would flatter the later periods. No window comes again.
        warm_up = min(args.minutes, _WARM_UP_MINUTES)
        asyncio.run(run_session(server, 0.9 * loop, warm_up, periods=1))
        rows = asyncio.run(run_session(server, loop, args.minutes, args.periods))
    costs = ["seconds", "server CPU s", "server MB"]
    ratios = {f"{key}, last / first": rows[-1][key] / rows[0][key] for key in costs}
    report.write(args.output, rows, costs, model=args.model, **ratios)


if __name__ == "__main__":
    main()
