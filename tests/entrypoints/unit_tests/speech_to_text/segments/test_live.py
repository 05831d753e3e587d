# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How live audio is cut into windows, and how sessions share the cache."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from vllm.entrypoints.speech_to_text.segments.live import (
    LiveWindowCutter,
    SessionLimitError,
)
from vllm.entrypoints.speech_to_text.segments.live.places import (
    SessionPlaces,
    get_session_ranks,
)


@pytest.mark.parametrize("length", [0, 1, 21, 22, 23, 26, 27, 44, 45, 48, 49, 500])
def test_windows_do_not_depend_on_the_packets(length):
    audio = np.arange(1, length + 1, dtype=np.float32)
    padded = np.r_[audio, np.zeros(26)]
    starts = range(0, length, 22)
    for seed in range(10):
        cuts = np.sort(np.random.default_rng(seed).integers(0, length + 1, seed))
        cutter = LiveWindowCutter(1, 26, 22)
        windows = [w for packet in np.split(audio, cuts) for w in cutter.push(packet)]
        windows += cutter.flush()
        assert [(w.start, w.end, w.audio.tolist()) for w in windows] == [
            (s, min(s + 22, length), padded[s : s + 26].tolist()) for s in starts
        ]


@pytest.mark.parametrize("method", ["flush", "clear"])
def test_later_audio_starts_a_new_window_on_the_same_clock(method):
    cutter = LiveWindowCutter(2, 26, 22)
    cutter.push(np.ones(30))
    assert (cutter.seconds, cutter.pending_seconds) == (15, 4)
    getattr(cutter, method)()
    (window,) = cutter.push(np.full(26, 2))
    assert (window.start, set(window.audio)) == (15, {2})


@pytest.mark.parametrize(
    ("cache_tokens", "sequences", "ranks", "server", "expected"),
    [
        # A session takes 1,024 tokens in whole blocks, and one block is not for use.
        (4096, 8, 1, (0, 1), [0, 0, 0]),
        (4224, 8, 1, (0, 1), [0, 0, 0, 0]),
        (99999, 2, 1, (0, 1), [0, 0]),
        (1024, 8, 1, (0, 1), [0]),
        (99999, 2, 2, (0, 1), [0, 1, 0, 1]),
        (99999, 2, 2, (1, 2), [1, 1]),
        (99999, 5, 1, (1, 2), [0, 0]),
    ],
)
def test_sessions_fit_the_cache(cache_tokens, sequences, ranks, server, expected):
    config = SimpleNamespace(
        cache_config=SimpleNamespace(kv_cache_size_tokens=cache_tokens, block_size=128),
        scheduler_config=SimpleNamespace(max_num_seqs=sequences),
        parallel_config=SimpleNamespace(
            data_parallel_size=ranks,
            local_engines_only=False,
            _api_process_rank=server[0],
            _api_process_count=server[1],
        ),
    )
    assert get_session_ranks(config, 1000) == expected


@pytest.mark.asyncio
async def test_places_spread_over_ranks_and_a_file_waits_for_one():
    places = SessionPlaces([0, 1, 0, 1])
    assert {places.take(), places.take()} == {places.take(), places.take()} == {0, 1}
    with pytest.raises(SessionLimitError, match="room for 4 sessions"):
        places.take()
    waiting = asyncio.create_task(places.wait())
    await asyncio.sleep(0)
    assert not waiting.done()
    places.release(1)
    await waiting
    assert places.take() == 1
