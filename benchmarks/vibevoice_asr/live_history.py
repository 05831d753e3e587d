# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A live session against sending the history again for each window, on one engine.

Sending it again is the way of Microsoft's server. Here it has the prefix cache, and
names earlier windows by their uuids with no audio. The two take turns at each
window. Time outside the model is a window's time less that of the encoders, the
decoder and the head. The checkpoint has the full-size encoders, a small decoder and
random weights.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.speech_to_text.segments.decoding.engine import Engine
from vllm.entrypoints.speech_to_text.segments.live import LiveSessions, LiveWindow
from vllm.inputs import TokensPrompt
from vllm.model_executor.models.interfaces_live import LiveFormat
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM

from . import live_model, report
from .harness.audio import RATE, sound
from .harness.streaming import STRIDE, WINDOW

OURS, PEER = "live session", "history sent again"


class HistorySender:
    def __init__(self, llm: AsyncLLM, format: LiveFormat) -> None:
        self.llm = llm
        self.format = format
        self.token_ids = format.get_header("", "")
        self.uuids: list[str] = []
        self.tokens = 0
        """In the context, with the windows' frames."""
        self.params = SamplingParams(
            temperature=0,
            max_tokens=format.max_text_tokens,
            stop_token_ids=format.stop_token_ids,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )

    async def transcribe(self, window: LiveWindow, uuid: str) -> None:
        earlier = [None] * len(self.uuids)
        self.uuids.append(uuid)
        self.token_ids += self.format.window_token_ids
        prompt = TokensPrompt(
            prompt_token_ids=self.token_ids,
            multi_modal_data={"audio": [*earlier, (window.audio, RATE)]},
            multi_modal_uuids={"audio": self.uuids},
        )
        (rendered,) = await self.llm.renderer.render_cmpl_async([prompt])
        async for output in self.llm.generate(rendered, self.params, str(len(earlier))):
            text = output.outputs[0].token_ids[:-1]
            self.token_ids += [*text, self.format.separator_token_id]
            self.tokens = len(output.prompt_token_ids or ()) + len(text)


async def time_window(
    llm: AsyncLLM, transcribe: Callable[[], Awaitable[object]]
) -> dict[str, float]:
    await llm.collective_rpc("take_model_use")
    start, cpu = time.perf_counter(), time.process_time()
    await transcribe()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    (use,) = await llm.collective_rpc("take_model_use")
    return {
        "ms a window": 1000 * seconds,
        "ms outside the model": 1000 * (seconds - use["seconds"]),
        "front-end CPU ms": 1000 * cpu,
        "windows encoded": use["windows"],
    }


async def compare(llm: AsyncLLM, minutes: list[float], timed: int) -> list[report.Row]:
    """Times the `timed` windows that lead up to each of `minutes`."""
    await llm.collective_rpc("start_model_timer")
    live = LiveSessions.of(llm)
    ours, peer = live.open(Engine.of(llm, "live")), HistorySender(llm, live.format)

    async def both(number: int, seed: int) -> dict[str, dict[str, float]]:
        span = (number * STRIDE / RATE, (number + 1) * STRIDE / RATE)
        window = LiveWindow(sound(WINDOW, seed), *span)
        work = {
            OURS: lambda: ours.transcribe(window),
            PEER: lambda: peer.transcribe(window, str(seed)),
        }
        order = (OURS, PEER) if number % 2 else (PEER, OURS)
        return {name: await time_window(llm, work[name]) for name in order}

    rows, done = [], 0
    for minute in sorted(minutes):
        end = max(int(60 * minute * RATE / STRIDE), done + timed + 1)
        # The windows between are all one sound, which the engine encodes only once.
        for number in range(done, end - timed):
            await both(number, seed=0)
        costs = [await both(number, seed=number) for number in range(end - timed, end)]
        done = end
        if ours.prompt_tokens + ours.completion_tokens != peer.tokens:
            raise RuntimeError("The contexts differ: the session has rebuilt its own.")
        for name in (OURS, PEER):
            row = {"case": f"{minute:g} min", "contender": name, "tokens": peer.tokens}
            for key in costs[0][name]:
                row[key] = report.Spread(cost[name][key] for cost in costs)
            rows.append(row)
        for key, ratio in (
            ("ms a window", "time"),
            ("ms outside the model", "outside"),
        ):
            shares = (cost[OURS][key] / cost[PEER][key] for cost in costs)
            rows[-2][f"our {ratio} / its"] = median(shares)
    await ours.aclose()
    return rows


async def benchmark(model: Path, args: argparse.Namespace) -> None:
    engine_args = AsyncEngineArgs(
        model=str(model),
        enforce_eager=True,
        enable_prefix_caching=True,
        mm_processor_cache_gb=1,
        kv_cache_memory_bytes=2**28,
        worker_extension_cls=live_model.TIMER,
    )
    llm = AsyncLLM.from_engine_args(engine_args)
    try:
        rows = await compare(llm, args.minutes, args.windows)
    finally:
        llm.shutdown()
    report.write(args.output, rows, ["ms a window", "ms outside the model"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 4, 8])
    parser.add_argument("--windows", type=int, default=10, help="timed at each")
    parser.add_argument("--small-encoders", action="store_true")
    output = Path("build/benchmarks/live_history")
    parser.add_argument("--output", type=Path, default=output)
    args = parser.parse_args()
    if max(args.minutes) > 8:
        parser.error("a session rebuilds its context after 8 minutes")
    with tempfile.TemporaryDirectory() as folder:
        model = live_model.save(Path(folder), args.small_encoders)
        asyncio.run(benchmark(model, args))


if __name__ == "__main__":
    main()
