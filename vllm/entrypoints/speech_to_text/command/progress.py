# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command tells its user, on standard error."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from ..segments.saved import SavedTranscript
from ..segments.transcript.words import CONTROL_CHARACTER

_LOG_INTERVAL_S = 30


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0


class Progress:
    """Counts in seconds of audio. Files that are not open yet are estimated by their
    sizes, as measuring them first would mean reading a whole archive twice."""

    def __init__(self, recordings: Iterable[Path], start: float, end: float) -> None:
        self._stretch = start, end
        self._unopened = {path: _size(path) for path in recordings}
        self._unopened_bytes = sum(self._unopened.values())
        self._num_files, self._num_ended = len(self._unopened), 0
        self._opened_bytes = self._opened_s = self._done_s = 0.0
        # How many of a running file's seconds are done, and how many it has.
        self._running: dict[Path, tuple[float, float]] = {}
        self._started_at, self._shown_at = time.monotonic(), -math.inf
        self._line = tqdm(bar_format="{desc}", leave=False, disable=None)

    def update(self, path: Path, reached: float, duration: float) -> None:
        start, end = self._stretch
        seconds = max(0, min(end, duration) - start)
        if path not in self._running:
            self._running[path] = 0, seconds
            self._unopened_bytes -= (size := self._unopened.pop(path))
            self._opened_bytes += size
            self._opened_s += seconds
        before, seconds = self._running[path]
        done = min(max(before, reached - start), seconds)
        self._running[path] = done, seconds
        self._done_s += done - before
        self._show()

    def end(self, path: Path) -> None:
        self._unopened_bytes -= self._unopened.pop(path, 0)
        done, seconds = self._running.pop(path, (0, 0))
        self._done_s += seconds - done
        self._num_ended += 1
        self._show()

    def describe(self) -> str:
        rate = self._opened_s / max(1, self._opened_bytes)
        total = self._opened_s + rate * self._unopened_bytes
        about = "about " if self._unopened else ""
        text = f"{_clock(self._done_s)} of {about}{_clock(total)} of audio, "
        text += f"{self._num_ended} of {self._num_files} files"
        if self._done_s:
            elapsed = time.monotonic() - self._started_at
            text += f", {_clock(max(0, elapsed * (total / self._done_s - 1)))} left"
        return text

    def _show(self) -> None:
        # A terminal's line is rewritten. A log gets a new line now and then.
        interval = _LOG_INTERVAL_S if self._line.disable else 0.1
        if (now := time.monotonic()) - self._shown_at >= interval:
            self._shown_at = now
            if self._line.disable:
                say(self.describe())
            else:
                self._line.set_description_str(self.describe())

    def close(self) -> None:
        self._line.close()


def say(message: str) -> None:
    """A file's name may hold control characters, which a terminal would obey."""
    tqdm.write(
        CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], message),
        file=sys.stderr,
    )


class Report:
    """Names what went wrong with a file as it happens, and sums up at the end."""

    def __init__(self) -> None:
        self.transcribed = self.converted = self.existing = self.passed_over = 0
        self.failed = self.incomplete = 0
        self._audio_s = 0.0
        self._started_at = time.monotonic()

    def fail(self, path: Path | str, cause: str) -> None:
        self.failed += 1
        say(f"{os.path.relpath(path)}: failed: {cause}")

    def note_gap(self, path: Path) -> None:
        self.incomplete += 1
        say(f"{os.path.relpath(path)}: some of its speech is not transcribed.")

    def add(self, path: Path, transcript: SavedTranscript) -> None:
        self.transcribed += 1
        self._audio_s += transcript.transcribed_seconds or transcript.duration
        for warning in transcript.warnings:
            where = "" if warning.start is None else f" at {_clock(warning.start)}"
            say(f"{os.path.relpath(path)}{where}: {warning.message}")

    def sum_up(self) -> None:
        elapsed = _clock(time.monotonic() - self._started_at)
        parts = [
            (
                self.transcribed,
                f"transcribed ({_clock(self._audio_s)} of audio in {elapsed})",
            ),
            (self.converted, "written from a saved transcript"),
            (self.existing, "already there and up to date"),
            (self.incomplete, "of them with speech missing"),
            (self.failed, "failed"),
            (self.passed_over, "passed over as no recording"),
        ]
        text = ", ".join(f"{count} {what}" for count, what in parts if count)
        say(f"Files: {text or 'none finished'}.")
