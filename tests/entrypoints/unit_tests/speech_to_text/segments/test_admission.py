# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio

import pytest

from vllm.entrypoints.speech_to_text.segments.pipeline import admission as module
from vllm.entrypoints.speech_to_text.segments.pipeline.admission import AudioAdmission

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]


@pytest.mark.parametrize(("limit", "most"), [(100, 80), (10, 40), (0, 400)])
async def test_held_audio_is_bounded_and_everyone_gets_a_turn(limit, most):
    admission, held, peaks = AudioAdmission(limit), [], []

    async def request():
        async with admission.hold(40):
            held.append(40)
            peaks.append(sum(held))
            await asyncio.sleep(0)
            held.pop()

    await asyncio.gather(*(request() for _ in range(10)))
    assert (len(peaks), max(peaks)) == (10, most)


async def test_cancelled_requests_free_their_share():
    admission = AudioAdmission(100)

    async def request(seconds):
        async with admission.hold(100):
            return await asyncio.sleep(seconds, "done")

    running, waiting, last = (asyncio.create_task(request(s)) for s in (99, 99, 0))
    await asyncio.sleep(0)
    waiting.cancel()
    running.cancel()
    assert await asyncio.wait_for(last, 10) == "done"


async def test_later_uploads_do_not_pass_one_that_waits():
    admission, order = AudioAdmission(100), []

    async def request(name, seconds):
        async with admission.hold(seconds):
            order.append(name)
            await asyncio.sleep(0)

    sizes = [10, 100, *[10] * 20]
    await asyncio.gather(*(request(*item) for item in enumerate(sizes)))
    assert order == list(range(len(sizes)))


@pytest.mark.parametrize(
    ("is_cpu", "setting", "cache_hours", "free_gb", "hours"),
    [
        (False, None, 20, 200, 20),
        # Four cards, and a quarter of the free memory at 1.1 GB an hour.
        (False, None, 80, 220, 50),
        (False, None, 20, 16, 8),
        (False, None, 1, 200, 8),
        (False, "3600", 20, 200, 1),
        (False, "0", 20, 200, 0),
        (True, None, 20, 200, 8),
    ],
)
async def test_the_limit_grows_with_a_gpus_cache_as_far_as_the_host_allows(
    monkeypatch, is_cpu, setting, cache_hours, free_gb, hours
):
    monkeypatch.delenv("VLLM_MAX_AUDIO_INFLIGHT_S", raising=False)
    if setting:
        monkeypatch.setenv("VLLM_MAX_AUDIO_INFLIGHT_S", setting)
    monkeypatch.setattr(module.current_platform, "is_cpu", lambda: is_cpu)
    monkeypatch.setattr(module, "get_available_memory", lambda: free_gb * 1e9)
    assert module.get_seconds_to_fill(cache_hours * 3600) == pytest.approx(hours * 3600)
