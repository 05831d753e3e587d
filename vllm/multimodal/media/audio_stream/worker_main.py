# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The script that each of `workers.py`'s processes runs.

Its arguments are the descriptors of a connection and of the tray. On the connection it
gets a `Reading` and a file, then True for each trayful that is wanted, and last False.
It answers each True with whether the tray has any items, or with an error.
"""

import io
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from importlib.util import find_spec, module_from_spec
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

# Their `__init__` modules import torch and Transformers, which take 6 s and 500 MB.
# Decoding needs only a few plain modules inside them.
_PACKAGES = ("vllm", "vllm.utils", "vllm.multimodal", "vllm.multimodal.media")
_TRAY_BYTES, _TRAY_ITEMS = 2**22, 256


class _SharedFile(io.FileIO):
    """Reads at the position of the last `seek`, and leaves the descriptor's position
    as it is, because the file's owner shares that."""

    _position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = os.fstat(self.fileno()).st_size if whence == io.SEEK_END else 0
        self._position = size + offset
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        assert size is not None
        return os.pread(self.fileno(), size, self._position)


def _read(reading: Any, file: _SharedFile) -> Generator[object, None, None]:
    """The file is closed before the last answer, because its owner may hold a lock on
    it, which lasts until all have closed it."""
    with file:
        yield from reading.run(file)


def _fill(items: Iterator[object], descriptor: int) -> Iterator[bool | Exception]:
    """The answers. What was read before an error is handed over first."""
    failure = None
    while not failure:
        batch, size = [], 0
        try:
            for item in islice(items, _TRAY_ITEMS):
                batch.append(item)
                if (size := size + getattr(item, "nbytes", 0)) >= _TRAY_BYTES:
                    break
        except Exception as error:
            error.add_note(f"In an audio worker:\n{traceback.format_exc()}")
            failure = error
        with open(descriptor, "wb", closefd=False) as tray:
            tray.seek(0)
            pickle.dump(batch, tray, pickle.HIGHEST_PROTOCOL)
        if batch or not failure:
            yield bool(batch)
    yield failure


def main() -> None:
    # A service manager signals all processes, and the server then finishes its work.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in _PACKAGES:
        spec = find_spec(name)
        assert spec is not None
        sys.modules[name] = module_from_spec(spec)

    connection, tray = Connection(int(sys.argv[1])), int(sys.argv[2])
    with suppress(EOFError, ConnectionError):  # The other side has gone.
        while reading := connection.recv():
            with (
                _SharedFile(recv_handle(connection)) as file,
                closing(_read(reading, file)) as items,
            ):
                answers = _fill(items, tray)
                while connection.recv():
                    connection.send(next(answers))
            os.ftruncate(tray, 0)  # An idle worker keeps nobody's audio.


if __name__ == "__main__":
    main()
