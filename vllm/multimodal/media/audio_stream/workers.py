# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes large files in other processes.

PyAV gives up Python's global lock and takes it again about ten times for each packet,
so threads that decode mostly wait for each other, and hold up the rest of their
process. A worker has a lock of its own.

A worker gets a file's descriptor. Each time it is asked, it reads on, and pickles what
it finds into a file that both sides have open, the tray. A socket would be slower, as
its small buffer wakes both sides for each block.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO, Any, TypeVar

from .decoder import AudioSource, Reading
from .file import AudioReadCancelledError
from .track import UnreadableAudioError

_T = TypeVar("_T")

# A smaller file is decoded sooner than a worker starts.
_MIN_FILE_BYTES = 2**20
# As many as Python's default executor has threads.
_MAX_WORKERS = min(32, (os.cpu_count() or 1) + 4)
_CANCEL_WITHIN_S = 0.1


class DecoderCrashedError(UnreadableAudioError):
    """The file may crash any process that reads it."""


class AudioWorkers:
    """Workers start when they are needed, and each reads one file at a time."""

    def __init__(self, most: int = _MAX_WORKERS) -> None:
        self._places = threading.Semaphore(most)
        self._idle: deque[_Worker] = deque()

    def run(
        self,
        reading: Reading[_T],
        source: AudioSource,
        cancelled: threading.Event | None,
    ) -> Generator[_T, None, None]:
        """What `reading.run` gives. The calling thread decodes a file that is small or
        not on disk. It also does so if all workers are taken, since a recording that
        waits for the engine keeps its worker, and others must not wait for that."""
        descriptor = _descriptor(source)
        if descriptor is None or not self._places.acquire(blocking=False):
            yield from reading.run(source, cancelled)
            return
        try:
            worker = self._take()
            try:
                yield from worker.run(reading, descriptor, cancelled)
            finally:
                self._idle.append(worker)
        finally:
            self._places.release()

    def _take(self) -> "_Worker":
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_alive():
                pass
            return worker
        return _Worker()

    def shutdown(self) -> None:
        """Stop the idle workers. A worker stops once nothing refers to it."""
        self._idle.clear()


def _descriptor(source: AudioSource) -> int | None:
    """That of a large, plain file. `fileno` alone does not tell: a `GzipFile` gives
    that of its compressed bytes."""
    file: Any = source._file if isinstance(source, SpooledTemporaryFile) else source
    is_plain = isinstance(getattr(file, "raw", file), io.FileIO)
    # Seeking also writes out what is buffered.
    is_large = is_plain and file.seek(0, io.SEEK_END) > _MIN_FILE_BYTES
    return file.fileno() if is_large else None


def _make_tray() -> IO[bytes]:
    """In memory if the system allows, because uploads may fill the temporary folder."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("audio"), "r+b", buffering=0)
    return TemporaryFile(buffering=0)


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._tray = _make_tray()
        script = Path(__file__).with_name("worker_main.py")
        descriptors = [theirs.fileno(), self._tray.fileno()]
        settings = {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                env=os.environ | settings,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, self._process, self._tray)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(
        self, reading: Reading[_T], descriptor: int, cancelled: threading.Event | None
    ) -> Iterator[_T]:
        with self._talking():
            self._connection.send(reading)
            send_handle(self._connection, descriptor, self._process.pid)
        try:
            while self._fill_tray(cancelled):
                self._tray.seek(0)
                with open(self._tray.fileno(), "rb", closefd=False) as tray:
                    yield from pickle.load(tray)
        finally:
            with suppress(OSError):
                self._connection.send(False)

    def _fill_tray(self, cancelled: threading.Event | None) -> bool:
        with self._talking():
            self._connection.send(True)
            while not self._connection.poll(_CANCEL_WITHIN_S):
                if cancelled and cancelled.is_set():
                    raise AudioReadCancelledError
            answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Stops the worker if an exchange breaks off, as the next would be garbled."""
        try:
            yield
        except (EOFError, ConnectionError) as error:
            code = self._process.wait()  # A kill would hide why it is ending.
            self.stop()
            if code >= 0:
                raise RuntimeError(f"An audio worker exited with {code}.") from error
            raise DecoderCrashedError(
                f"The decoder stopped on this file ({signal.strsignal(-code)})."
            ) from error
        except BaseException:
            self.stop()
            raise


def _stop(process: "subprocess.Popen[bytes]", tray: IO[bytes]) -> None:
    process.kill()
    process.wait()
    tray.close()
