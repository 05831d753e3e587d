# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file that a worker decodes gives what it gives in the calling thread."""

import fcntl
import gzip
import io
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import (
    AudioReadCancelledError,
    AudioReader,
    AudioWorkers,
    DecoderCrashedError,
    UnreadableAudioError,
)

from .audio_files import record, worker_processes

pytestmark = pytest.mark.skip_global_cleanup

RATE = 24000
SECONDS = 100
OF_OTHER_TESTS = set()


@cache
def write(format="wav", codec="pcm_s16le", hole=0):
    """Over 1 MiB, and its samples fill the tray twice."""
    noise = np.random.default_rng(0).normal(0, 0.1, (2, SECONDS * 16000))
    return record(
        noise,
        rate=16000,
        format=format,
        codec=codec,
        retime=lambda time: time + hole * (time > 50),
    )


def processes():
    return [worker for worker in worker_processes() if worker not in OF_OTHER_TESTS]


@pytest.fixture
def workers():
    OF_OTHER_TESTS.update(psutil.Process().children())
    yield (workers := AudioWorkers(2))
    workers.shutdown()


@pytest.fixture
def on_disk(tmp_path):
    def on_disk(data):
        (path := tmp_path / "audio").write_bytes(data)
        return exit_stack.enter_context(path.open("rb"))

    with ExitStack() as exit_stack:
        yield on_disk


def open_reader(file, workers, limit=3600, **options):
    def check_duration(seconds):
        if seconds > limit:
            raise OverflowError

    return AudioReader(file, RATE, check_duration, workers=workers, **options)


def read(file, workers=None, **options):
    reader = open_reader(file, workers, **options)
    seconds = reader.measure()
    return seconds, np.hstack(list(reader.blocks())).tobytes(), reader.warnings


def damaged():
    data = write("flac", "flac")
    return data[:500_000] + bytes(100_000) + data[600_000:-300_000]


@pytest.mark.parametrize(
    ("make", "options", "codes"),
    [
        (write, {}, []),
        (write, {"multichannel": True}, []),
        (lambda: write("matroska", "flac", hole=30), {}, []),
        (damaged, {}, ["damaged_audio", "truncated_audio"]),
        (lambda: write()[100:], {"filename": "call.sln16"}, []),
    ],
    ids=["plain", "channels", "hole", "damaged", "no header"],
)
def test_same_samples_and_warnings(workers, on_disk, make, options, codes):
    result = read(on_disk(make()), workers, **options)
    assert len(processes()) == 1
    assert result == read(io.BytesIO(make()), **options)
    assert [warning.code for warning in result[-1]] == codes


def test_upload_is_read_whole_and_stays_usable(workers):
    with tempfile.SpooledTemporaryFile(1000) as file:
        file.write(write()[:-100])
        file.write(write()[-100:])  # Still in Python's buffer.
        assert read(file, workers) == read(io.BytesIO(write()))
        assert processes()
        file.seek(-100, io.SEEK_CUR)
        assert file.read() == write()[-100:]


def test_no_worker_for_a_file_that_is_small_or_not_plain(workers, on_disk):
    expected = read(io.BytesIO(write()), workers)
    with gzip.open(on_disk(gzip.compress(write(), 1))) as file:
        assert read(file, workers) == expected
    read(on_disk(write()[: 2**20]), workers)
    assert not processes()


def test_refusals_and_early_stops_keep_the_worker_and_free_the_file(workers, on_disk):
    with pytest.raises(UnreadableAudioError, match="not an audio or video file"):
        read(on_disk(b"text\n" * 2**19), workers)
    (worker,) = processes()
    file = on_disk(write())
    with pytest.raises(VLLMValidationError, match="has 1.*parameter=audio_track"):
        read(file, workers, track=1)
    with pytest.raises(OverflowError):
        read(file, workers, limit=10)
    blocks = open_reader(file, workers).blocks()
    next(blocks)
    blocks.close()
    assert read(file, workers) == read(file)
    assert processes() == [worker]
    for _ in range(500):
        held = Path(f"/proc/{worker.pid}/fd").iterdir()
        if not any(int(path.name) > 2 and path.stat().st_size for path in held):
            return
        time.sleep(0.01)
    pytest.fail("An idle worker holds audio.")


def test_lock_on_a_file_ends_when_its_owner_closes_it(workers, on_disk):
    with on_disk(write()) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        open_reader(file, workers).measure()
        processes()[0].suspend()
    with open(file.name) as again:
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert processes()


def test_hole_past_the_limit_is_refused_before_it_is_given(workers, on_disk):
    file, samples = on_disk(write("matroska", "flac", hole=90_000)), 0
    with pytest.raises(OverflowError):
        for block in open_reader(file, workers).blocks():
            samples += block.size
    assert samples < 51 * RATE


def test_readers_that_wait_hold_nobody_up(workers, on_disk):
    file = on_disk(write())
    waiting = [open_reader(file, workers).blocks() for _ in range(3)]
    firsts = [next(blocks) for blocks in waiting]
    expected = read(file, workers)
    assert len(processes()) == 2
    for first, blocks in zip(firsts, waiting):
        assert np.hstack([first, *blocks]).tobytes() == expected[1]


def test_threads_share_the_workers(workers, tmp_path):
    def read_part(size):
        (path := tmp_path / str(size)).write_bytes(write()[:size])
        with path.open("rb") as file:
            return read(file, workers) == read(file)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_part, range(2**21, 2**22, 2**18)))
    assert len(processes()) == 2


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_crash_costs_only_the_rest_of_its_file(workers, on_disk, number):
    file = on_disk(write())
    crashing, other = (open_reader(file, workers).blocks() for _ in range(2))
    next(crashing)
    (worker,) = processes()
    first = next(other)
    worker.rlimit(psutil.RLIMIT_CORE, (0, 0))
    worker.send_signal(number)
    with pytest.raises(DecoderCrashedError, match=signal.strsignal(number)):
        list(crashing)
    assert np.hstack([first, *other]).tobytes() == read(file, workers)[1]


def test_worker_that_died_while_idle_is_replaced(workers, on_disk):
    expected = read(file := on_disk(write()), workers)
    (worker,) = processes()
    worker.kill()
    os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
    assert read(file, workers) == expected


def test_worker_that_cannot_start_is_not_a_bad_file(workers, on_disk, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(RuntimeError, match="audio worker"):
        read(on_disk(write()), workers)


def test_worker_that_fails_by_itself_is_not_a_bad_file(workers, on_disk):
    read(file := on_disk(write()), workers)
    processes()[0].rlimit(psutil.RLIMIT_FSIZE, (1, 1))
    with pytest.raises(RuntimeError, match="audio worker exited with"):
        read(file, workers)
    assert read(file, workers) == read(file)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs files in memory")
def test_worker_needs_no_temporary_folder(workers, on_disk, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert read(file := on_disk(write()), workers) == read(file)
    assert processes()


def test_worker_goes_on_while_its_server_drains(workers, on_disk):
    file = on_disk(write())
    blocks = open_reader(file, workers).blocks()
    first = next(blocks)
    for number in (signal.SIGTERM, signal.SIGINT):
        processes()[0].send_signal(number)
    assert np.hstack([first, *blocks]).tobytes() == read(file)[1]


def test_cancelling_stops_a_worker_that_does_not_answer(workers, on_disk):
    read(file := on_disk(write()), workers)
    (worker,) = processes()
    worker.suspend()
    (cancelled := threading.Event()).set()
    with pytest.raises(AudioReadCancelledError):
        read(file, workers, cancelled=cancelled)
    assert not worker.is_running()


def test_worker_is_small_and_ends_at_shutdown(workers, on_disk):
    read(on_disk(write()), workers)
    (worker,) = processes()
    assert not [part for part in worker.memory_maps() if "libtorch" in part.path]
    workers.shutdown()
    assert not worker.is_running()


def test_worker_ends_when_its_owner_is_killed(on_disk):
    code = (
        "import sys; from vllm.multimodal.media.audio_stream import *;"
        "blocks = AudioReader(open(sys.argv[1], 'rb'), None, lambda seconds: None,"
        "workers=AudioWorkers()).blocks(); next(blocks); print('read', flush=True);"
        "input()"
    )
    command = [sys.executable, "-c", code, on_disk(write()).name]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as owner:
        assert b"read\n" in owner.stdout
        assert worker_processes(owner.pid)
        owner.kill()
        # The worker has the same stderr, which ends only when it has ended too.
        assert b"Traceback" not in owner.communicate(timeout=30)[1]
