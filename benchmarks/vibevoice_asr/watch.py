# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is watched of a server while a benchmark's requests run."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from .harness.server import Server
from .measure import Peak


def tree_bytes(pid: int) -> int:
    """The resident memory of a process and its descendants."""
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def longest_stall(server: Server, model: str) -> Iterator[Peak]:
    """The longest wait between two tokens of someone else's stream."""
    stall, done = Peak(), threading.Event()
    context = server.client.models.list().data[0].model_dump()["max_model_len"]
    stream = server.client.completions.create(
        model=model,
        prompt=[0],
        max_tokens=context - 1,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    next(stream)

    def listen() -> None:
        last = time.perf_counter()
        with stream:
            for _ in stream:
                now = time.perf_counter()
                stall.value, last = max(stall.value, now - last), now
                if done.is_set():
                    return

    thread = threading.Thread(target=listen)
    thread.start()
    try:
        yield stall
        if not thread.is_alive():
            raise RuntimeError("The stream ended first. Raise --max-model-len.")
    finally:
        done.set()
        thread.join()
