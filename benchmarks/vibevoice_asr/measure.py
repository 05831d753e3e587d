# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The time and memory that a piece of work takes, on the CPU or the GPU."""

import ctypes
import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Peak:
    value: float = 0.0


@contextmanager
def peak_of(read: Callable[[], float], interval: float = 0.02) -> Iterator[Peak]:
    peak, done = Peak(read()), threading.Event()

    def poll() -> None:
        while not done.wait(interval):
            peak.value = max(peak.value, read())

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


class Cost(NamedTuple):
    """Memory is the most bytes beyond those before the work."""

    seconds: float
    allocated: float
    resident: float
    """This also counts freed memory that the allocator keeps."""


class _MallocInfo(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]


def _status_bytes(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(key)).split()[1])


def _measure_on_cpu(work: Callable[[], object]) -> Cost:
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = _MallocInfo

    def allocated() -> int:
        sizes = libc.mallinfo2().sizes
        return sizes[4] + sizes[7]  # In mappings of their own, and in the heaps.

    # Return freed memory to the system, then reset its high-water mark.
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, resident = allocated(), _status_bytes("VmRSS")
    with peak_of(allocated, interval=0.05) as peak:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    return Cost(seconds, peak.value - before, _status_bytes("VmHWM") - resident)


def _measure_on_gpu(work: Callable[[], object]) -> Cost:
    gpu = torch.accelerator
    gpu.synchronize()
    gpu.reset_peak_memory_stats()
    before, reserved = gpu.memory_allocated(), gpu.memory_reserved()
    start = time.perf_counter()
    work()
    gpu.synchronize()
    return Cost(
        time.perf_counter() - start,
        gpu.max_memory_allocated() - before,
        gpu.max_memory_reserved() - reserved,
    )


def measure(work: Callable[[], object]) -> Cost:
    gc.collect()
    return _measure_on_gpu(work) if DEVICE.type == "cuda" else _measure_on_cpu(work)
