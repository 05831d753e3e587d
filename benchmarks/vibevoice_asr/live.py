# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How long after a window's last sample its text comes, through /v1/realtime.

Sessions send 0.1 s packets at the pace of speech. They keep up if every window's
text comes before the next window is whole. Their starts are spread evenly over a
window, and at the end they all start together, which is the worst case. The
checkpoint has the full-size encoders, a small decoder and random weights. Flags
that are not listed here go to the server.
"""

import argparse
import asyncio
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np

from . import live_model, report
from .harness.audio import RATE, sound
from .harness.realtime import open_call, packets
from .harness.server import Server, serve
from .harness.streaming import STRIDE, WINDOW
from .rounds import SERVER_ENV

# No audio comes twice, so that no cache has anything to give.
_seeds = count()


async def time_session(url: str, audio: list[bytes], start: float) -> list[float]:
    """The delay of each whole window."""
    # A packet is due when its last sample is spoken, even if the server slows us.
    samples = np.cumsum([len(packet) // 2 for packet in audio])
    due = start + samples / RATE
    whole = due[np.searchsorted(samples, range(WINDOW, samples[-1] + 1, STRIDE))]
    async with open_call(url, turn_detection=None) as call:
        for packet, moment in zip(audio, due):
            await asyncio.sleep(moment - time.perf_counter())
            await call.append(packet)
        await call.clear()
    written = [
        event["received"]
        for event in call.received("delta")
        if event["delta"].endswith(live_model.LAST_CHARACTER)
    ]
    return [text - audio for text, audio in zip(written, whole, strict=True)]


async def run_case(
    server: Server, sessions: int, windows: int, together: bool = False
) -> report.Row:
    samples = WINDOW + (windows - 1) * STRIDE
    audios = [packets(sound(samples, next(_seeds)), RATE) for _ in range(sessions)]
    server.call_worker("take_batches")
    start, apart = time.perf_counter(), 0 if together else STRIDE / RATE / sessions
    delays = await asyncio.gather(
        *(time_session(server.url, x, start + i * apart) for i, x in enumerate(audios))
    )
    batches = server.call_worker("take_batches")[0]
    return {
        "case": f"{sessions} at once",
        "contender": "together" if together else "spread",
        "windows": int(np.size(delays)),
        "median delay s": float(np.median(delays)),
        "p99 delay s": float(np.percentile(delays, 99)),
        "keeps up": bool(np.max(delays) < STRIDE / RATE),
        "windows / encoder pass": float(np.mean(batches["windows"])),
    }


async def benchmark(server: Server, args: argparse.Namespace) -> None:
    server.call_worker("start_counting")
    await run_case(server, sessions=1, windows=1)
    rows, most = [], 0
    for sessions in sorted(args.sessions):
        rows.append(await run_case(server, sessions, args.windows))
        if not rows[-1]["keeps up"]:
            break
        most = sessions
    crowd = max(most, min(args.sessions), 2)
    rows.append(await run_case(server, crowd, args.windows, together=True))
    plotted = ["median delay s", "p99 delay s", "windows / encoder pass"]
    report.write(args.output, rows, plotted, hidden=["windows"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sessions", type=int, nargs="+", default=[1, 4, 6, 8])
    parser.add_argument("--windows", type=int, default=6, help="in each session")
    parser.add_argument("--small-encoders", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks/live"))
    args, flags = parser.parse_known_args()

    flags = ["--enforce-eager", f"--worker-extension-cls={live_model.COUNTER}", *flags]
    with tempfile.TemporaryDirectory() as folder:
        model = live_model.save(Path(folder), args.small_encoders)
        with serve(model, *flags, env=SERVER_ENV) as server:
            asyncio.run(benchmark(server, args))


if __name__ == "__main__":
    main()
