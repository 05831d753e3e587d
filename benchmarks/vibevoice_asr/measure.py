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
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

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


def _wait_for_device() -> None:
    if DEVICE.type == "cuda":
        torch.accelerator.synchronize()


def seconds_of(work: Callable[[], object]) -> float:
    _wait_for_device()
    start = time.perf_counter()
    work()
    _wait_for_device()
    return time.perf_counter() - start


def matmul_gflops(dtype: torch.dtype) -> float:
    """The best of several square products that are large enough to be fast."""
    size = 8192 if DEVICE.type == "cuda" else 4096
    a, b, out = torch.randn(3, size, size, device=DEVICE, dtype=dtype)
    ways = [partial(torch.mm, a, b, out=out), partial(F.linear, a, b)]
    if a.is_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # On some CPUs oneDNN is faster than BLAS. For BF16, torch picks it itself.
        ways[1] = partial(F.linear, a.to_mkldnn(), b.to_mkldnn())
    seconds = min(map(seconds_of, ways * 2))
    return 2 * size**3 / seconds / 1e9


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

    # Polling often enough to see every peak slows the work, so it has its own pass.
    before = allocated()
    with peak_of(allocated, interval=0.001) as peak:
        work()
    # Return freed memory to the system, then reset its high-water mark.
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    resident = _status_bytes("VmRSS")
    seconds = seconds_of(work)
    return Cost(seconds, peak.value - before, _status_bytes("VmHWM") - resident)


def _measure_on_gpu(work: Callable[[], object]) -> Cost:
    gpu = torch.accelerator
    gpu.reset_peak_memory_stats()
    before, reserved = gpu.memory_allocated(), gpu.memory_reserved()
    return Cost(
        seconds_of(work),
        gpu.max_memory_allocated() - before,
        gpu.max_memory_reserved() - reserved,
    )


def measure(work: Callable[[], object]) -> Cost:
    gc.collect()
    return _measure_on_gpu(work) if DEVICE.type == "cuda" else _measure_on_cpu(work)
