# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The store as the servers that run its jobs use it."""

import sqlite3
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from typing import BinaryIO, NamedTuple

from vllm.entrypoints.launchers.utils.whole_file import replacing
from vllm.logger import init_logger

from .database import JobDatabase
from .protocol import JobError

logger = init_logger(__name__)

# When a server dies, any of its jobs may be the cause. One that has been through
# this many deaths runs with no other job, so that only the cause goes on to fail.
_DEATHS_TO_RUN_ALONE = 2
_DEATHS_TO_FAIL = 4
_DIED = JobError(
    code="server_error",
    message=f"The server broke down all {_DEATHS_TO_FAIL} times that it ran this job.",
)
# An upload takes its lock within this time of getting its row.
_LOCKING_S = 60


class Claim(NamedTuple):
    """A job belongs to the holder of its claim, until that is closed."""

    id: str
    request_id: str | None
    """That of the request that made the job."""
    queued_at: float
    audio: BinaryIO
    request: bytes
    progress: BinaryIO
    """Opened with the claim, so that no run creates it after the job has ended."""

    def close(self) -> None:
        self.progress.close()
        self.audio.close()


class JobQueue:
    """Every method blocks, and may be called from any thread or process."""

    def __init__(self, database: JobDatabase) -> None:
        self._database, self._folder = database, database.folder
        self._transaction = database.transaction

    def _is_abandoned(self, id: str) -> bool:
        try:
            with suppress(FileNotFoundError):
                self._database.lock(id).close()
        except BlockingIOError:
            return False
        return True

    def _requeue(self, db: sqlite3.Connection, id: str) -> None:
        if db.execute(
            """UPDATE job SET status = 'queued', queued_at = ?
            WHERE id = ? AND status = 'in_progress'""",
            (time.time(), id),
        ).rowcount:
            logger.info("Job %s is queued again.", id)

    def _count_death(self, db: sqlite3.Connection, id: str, error: JobError) -> None:
        where = "WHERE id = ? AND status = 'in_progress'"
        db.execute(f"UPDATE job SET deaths = deaths + 1 {where}", [id])
        query = f"SELECT 1 FROM job {where} AND deaths >= {_DEATHS_TO_FAIL}"
        if db.execute(query, [id]).fetchone():
            self._database.end(db, id, "failed", error)
        self._requeue(db, id)

    def claim(self, models: Collection[str]) -> Claim | None:
        """The oldest queued job for one of these models, if it may start now."""
        with self._transaction() as db:
            db.create_function("is_served", 1, models.__contains__)
            row = db.execute(
                """SELECT id, deaths, request_id, coalesce(queued_at, created_at)
                FROM job WHERE status = 'queued'
                AND (model IS NULL OR is_served(model)) ORDER BY rowid LIMIT 1"""
            ).fetchone()
            if row is None:
                return None
            id, deaths, request_id, queued_at = row
            query = "SELECT max(deaths) FROM job WHERE status = 'in_progress'"
            (others,) = db.execute(query).fetchone()
            if others is not None and max(deaths, others) >= _DEATHS_TO_RUN_ALONE:
                return None
            try:
                request = (self._folder / id / "request").read_bytes()
                with ExitStack() as on_failure:
                    audio = on_failure.enter_context(self._database.lock(id))
                    progress = (self._folder / id / "progress.jsonl").open("a+b", 0)
                    on_failure.pop_all()
            except BlockingIOError:
                return None
            except (FileNotFoundError, PermissionError) as error:
                message = f"The job's upload cannot be read: {error.strerror}."
                cause = JobError(code="server_error", message=message)
                self._database.end(db, id, "failed", cause)
                return None
            db.execute("UPDATE job SET status = 'in_progress' WHERE id = ?", [id])
            return Claim(id, request_id, queued_at, audio, request, progress)

    def report(self, seconds_done: Mapping[str, float]) -> set[str]:
        """Record the progress of claimed jobs. Returns those that should stop."""
        with self._transaction() as db:
            query = "SELECT id, seconds_done FROM job WHERE status = 'in_progress'"
            running = dict(map(tuple, db.execute(query)))
            db.executemany(
                "UPDATE job SET seconds_done = ? WHERE id = ?",
                [(s, id) for id, s in seconds_done.items() if s > running.get(id, s)],
            )
        return seconds_done.keys() - running.keys()

    def complete(self, id: str, transcript: bytes, duration: float) -> None:
        with self._transaction() as db:
            if db.execute(
                """UPDATE job SET duration = ?, seconds_done = ?
                WHERE id = ? AND status = 'in_progress'""",
                (duration, duration, id),
            ).rowcount:
                with replacing(self._folder / id / "transcript.json") as file:
                    file.write(transcript)
                self._database.end(db, id, "completed")
        self._database.drop_inputs()

    def fail(self, id: str, error: JobError) -> None:
        with self._transaction() as db:
            self._database.end(db, id, "failed", error)
        self._database.drop_inputs()

    def retry(self, id: str, error: JobError) -> None:
        """Queue a job that broke down, or fail it if it has done so too often."""
        with self._transaction() as db:
            self._count_death(db, id, error)

    def give_back(self, id: str) -> None:
        """Queue a job that was stopped through no fault of its own."""
        with self._transaction() as db:
            self._requeue(db, id)

    def sweep(self) -> None:
        """Remove what has expired, and take over from processes that have died."""
        now, has_removed = time.time(), False
        with self._transaction() as db:
            for id, status in db.execute(
                """SELECT id, status FROM job WHERE expires_at <= ?
                OR status = 'in_progress'
                OR (status = 'uploading' AND created_at < ?)""",
                (now, now - _LOCKING_S),
            ).fetchall():
                if not self._is_abandoned(id):
                    continue
                if status == "in_progress":
                    logger.warning("Job %s has lost its server.", id)
                    self._count_death(db, id, _DIED)
                else:
                    self._database.remove(db, id)
                    logger.info("Job %s has expired.", id)
                    has_removed = True
        if has_removed:
            self._database.wipe_journal()
        self._database.drop_inputs()

    def measure(self) -> dict[str, float]:
        """The jobs that have not ended, their audio that is left, and all bytes."""
        with self._transaction() as db:
            row = db.execute(
                """SELECT total(status = 'queued') AS queued,
                total(status = 'in_progress') AS in_progress,
                total((duration - seconds_done) * (expires_at IS NULL)) AS seconds_left,
                total(input_bytes + transcript_bytes) AS bytes FROM job"""
            ).fetchone()
        return dict(row)
