# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keeps jobs in a folder that several servers may share.

    jobs.sqlite              a row for each job
    ID/audio, ID/request     until the job ends
    ID/progress.jsonl        from its first run until it ends
    ID/transcript.json       once it is completed

Whoever uploads or runs a job holds a lock on its audio. The kernel frees that lock
when a process dies, which is how the others know. A row is written before its files
and deleted after them, so a crash leaves no file that nobody knows of.

The statements keep to SQLite 3.26 without extensions, which is what RHEL 8 has.
"""

import errno
import fcntl
import io
import json
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from fastapi.concurrency import run_in_threadpool

from vllm.entrypoints.launchers.utils.whole_file import replacing, sync_folder
from vllm.exceptions import GracefulHTTPError
from vllm.logger import init_logger

from .protocol import Job, JobError

logger = init_logger(__name__)

_T = TypeVar("_T")

FORMAT_VERSION = 1
STORE_ERRORS = (OSError, sqlite3.Error)

# When a server dies, any of its jobs may be the cause. One that has been through
# this many deaths runs with no other job, so that only the cause goes on to fail.
_DEATHS_TO_RUN_ALONE = 2
_DEATHS_TO_FAIL = 4
_DIED = JobError(
    code="server_error",
    message=f"The server broke down all {_DEATHS_TO_FAIL} times that it ran this job.",
)
# Room that is kept for a transcript with logprobs, for each second of a channel.
_TRANSCRIPT_BYTES_PER_S = 1000
# What the database may need of the disk to record the ends of the accepted jobs.
_SPARE_BYTES = 16_000_000
# An upload takes its lock within this time of getting its row.
_LOCKING_S = 60

_SCHEMA = (
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        status TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        expires_at INTEGER,
        model TEXT,
        duration REAL NOT NULL,
        seconds_done REAL NOT NULL DEFAULT 0,
        error TEXT,
        answer_fields TEXT NOT NULL,
        idempotency_key TEXT UNIQUE,
        fingerprint TEXT,
        deaths INTEGER NOT NULL DEFAULT 0,
        input_bytes INTEGER NOT NULL,
        transcript_bytes INTEGER NOT NULL
    )""",
    "CREATE INDEX by_status ON jobs (status)",
    "CREATE INDEX by_expiry ON jobs (expires_at)",
    "CREATE INDEX with_input ON jobs (expires_at) WHERE input_bytes",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class Upload:
    audio: BinaryIO
    request: bytes
    model: str | None
    """`None` if any model will do."""
    duration: float
    channels: int
    answer_fields: dict[str, Any]
    """The request's fields that shape the answer, which outlive the request."""
    idempotency_key: str | None = None
    fingerprint: str | None = None
    """Tells whether an upload with the same key is the same upload."""
    ownerless_key: str | None = None
    """The key as it is in rows from before keys belonged to an API key."""


class Claim(NamedTuple):
    """A job belongs to the holder of its claim, until that is closed."""

    id: str
    audio: BinaryIO
    request: bytes
    progress: BinaryIO
    """Opened with the claim, so that no run creates it after the job has ended."""

    def close(self) -> None:
        self.progress.close()
        self.audio.close()


def _to_job(row: sqlite3.Row) -> Job:
    fields = {name: row[name] for name in Job.model_fields.keys() & row.keys()}
    return Job(**fields | {"error": json.loads(row["error"] or "null")})


def _make_private(folder: Path) -> None:
    """Shut other users out of a store, however its folder was made or copied."""
    own = [*folder.glob("jobs.sqlite*"), *folder.glob("job_" + "[0-9a-f]" * 32)]
    # Closing a folder such as /tmp would take other people's files from them.
    if set(folder.iterdir()) <= {*own, folder / "lost+found"}:
        own.append(folder)
    for path in own:
        # Only its owner may change a mode, and another server may remove a job.
        with suppress(PermissionError, FileNotFoundError):
            path.chmod(0o700 if path.is_dir() else 0o600)
    if folder.stat().st_mode & 0o077:
        logger.warning(
            "Other users can list the ids of jobs in %s. Give the store a folder of "
            "its own, which belongs to the server's user.",
            folder,
        )


def _not_found() -> GracefulHTTPError:
    message = "There is no job with this id. It may have expired, or been deleted."
    return GracefulHTTPError(message, HTTPStatus.NOT_FOUND)


async def use_store(method: Callable[..., _T], *args: object) -> _T:
    """Call one of the store's methods for a client, who is told if it fails."""
    try:
        return await run_in_threadpool(method, *args)
    except STORE_ERRORS as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or (
            getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        )
        raise GracefulHTTPError(
            f"The job store cannot be used: {getattr(error, 'strerror', error)}.",
            HTTPStatus.INSUFFICIENT_STORAGE
            if is_full
            else HTTPStatus.SERVICE_UNAVAILABLE,
        ) from error


class JobStore:
    """Every method blocks, and may be called from any thread or process."""

    def __init__(self, folder: Path, max_bytes: float, keep_s: float) -> None:
        self._folder, self._max_bytes, self._keep_s = folder, max_bytes, keep_s
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # SQLite gives its journal the mode of the database.
        (folder / "jobs.sqlite").touch(0o600)
        _make_private(folder)
        with self._transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"The job store in {folder} has format version {version}, and "
                    f"this vLLM reads up to {FORMAT_VERSION}. Upgrade vLLM."
                )
            for statement in () if version else _SCHEMA:
                db.execute(statement)
        sync_folder(folder)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Only one is open at a time, over all servers."""
        with closing(sqlite3.connect(self._folder / "jobs.sqlite", 60)) as db, db:
            db.row_factory = sqlite3.Row
            # A journal that keeps its space lets rows change on a full disk.
            db.execute("PRAGMA journal_mode = PERSIST")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _find(self, db: sqlite3.Connection, id: str) -> sqlite3.Row:
        """An id becomes part of a path only after it has been found here."""
        query = "SELECT * FROM jobs WHERE id = ? AND status != 'uploading'"
        if row := db.execute(query, [id]).fetchone():
            return row
        raise _not_found()

    def _lock(self, id: str, mode: str = "r+b") -> BinaryIO:
        """Open a job's audio. Raises `BlockingIOError` if someone has it."""
        audio: Any = (self._folder / id / "audio").open(mode)
        try:
            fcntl.flock(audio, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            audio.close()
            raise
        return audio

    def _is_abandoned(self, id: str) -> bool:
        try:
            with suppress(FileNotFoundError):
                self._lock(id).close()
        except BlockingIOError:
            return False
        return True

    def _remove(self, db: sqlite3.Connection, id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / id)
        db.execute("DELETE FROM jobs WHERE id = ?", [id])

    def _end(
        self,
        db: sqlite3.Connection,
        id: str,
        status: str,
        error: JobError | None = None,
        transcript_bytes: int = 0,
    ) -> None:
        db.execute(
            """UPDATE jobs SET status = ?, error = ?, expires_at = ?,
            transcript_bytes = ?
            WHERE id = ? AND status IN ('queued', 'in_progress')""",
            (
                status,
                error and error.model_dump_json(),
                int(time.time() + self._keep_s),
                transcript_bytes,
                id,
            ),
        )

    def _drop_inputs(self) -> None:
        """Remove the audio of ended jobs, now that their ends are on the disk."""
        with self._transaction() as db:
            query = "SELECT id, status FROM jobs WHERE input_bytes AND expires_at > 0"
            for id, status in db.execute(query).fetchall():
                for path in (self._folder / id).glob("*"):
                    if (status, path.name) != ("completed", "transcript.json"):
                        path.unlink()
                db.execute("UPDATE jobs SET input_bytes = 0 WHERE id = ?", [id])

    def _requeue(self, db: sqlite3.Connection, id: str) -> None:
        db.execute(
            "UPDATE jobs SET status = 'queued' WHERE id = ? AND status = 'in_progress'",
            [id],
        )

    def _count_death(self, db: sqlite3.Connection, id: str, error: JobError) -> None:
        where = "WHERE id = ? AND status = 'in_progress'"
        db.execute(f"UPDATE jobs SET deaths = deaths + 1 {where}", [id])
        query = f"SELECT 1 FROM jobs {where} AND deaths >= {_DEATHS_TO_FAIL}"
        if db.execute(query, [id]).fetchone():
            self._end(db, id, "failed", error)
        self._requeue(db, id)

    def _check_room(self, db: sqlite3.Connection, size: int) -> None:
        stored, promised = db.execute(
            """SELECT total(input_bytes + transcript_bytes),
            total(input_bytes * (status = 'uploading'))
            + total(transcript_bytes * (expires_at IS NULL)) FROM jobs"""
        ).fetchone()
        if stored + size > self._max_bytes:
            cause = "its store is full (VLLM_TRANSCRIPTION_STORE_GB)"
        elif promised + size + _SPARE_BYTES > shutil.disk_usage(self._folder).free:
            cause = "the disk of its store is full"
        else:
            return
        raise GracefulHTTPError(
            f"The server cannot take this job of {size / 1e6:.1f} MB: {cause}. Try "
            "again when jobs have ended or been deleted, or leave out background.",
            HTTPStatus.INSUFFICIENT_STORAGE,
        )

    def _earlier(self, db: sqlite3.Connection, upload: Upload) -> Job | None:
        # A job that has no owner goes to the first who sends the very same upload.
        db.execute(
            """UPDATE OR IGNORE jobs SET idempotency_key = ?
            WHERE idempotency_key = ? AND fingerprint = ?""",
            (upload.idempotency_key, upload.ownerless_key, upload.fingerprint),
        )
        query = "SELECT * FROM jobs WHERE idempotency_key = ?"
        row = db.execute(query, [upload.idempotency_key]).fetchone()
        if row and row["fingerprint"] != upload.fingerprint:
            raise GracefulHTTPError(
                "This Idempotency-Key was used with another file or other fields.",
                HTTPStatus.UNPROCESSABLE_ENTITY,
            )
        return row and _to_job(row)

    def add(self, upload: Upload) -> Job:
        """The new job once it is on the disk, or the one that has its key."""
        id = f"job_{secrets.token_hex(16)}"
        input_bytes = upload.audio.seek(0, io.SEEK_END) + len(upload.request)
        seconds = upload.duration * upload.channels
        transcript_bytes = round(seconds * _TRANSCRIPT_BYTES_PER_S)
        with self._transaction() as db:
            if earlier := self._earlier(db, upload):
                return earlier
            self._check_room(db, input_bytes + transcript_bytes)
            db.execute(
                """INSERT INTO jobs (id, status, created_at, model, duration,
                answer_fields, input_bytes, transcript_bytes)
                VALUES (?, 'uploading', ?, ?, ?, ?, ?, ?)""",
                (
                    id,
                    int(time.time()),
                    upload.model,
                    upload.duration,
                    json.dumps(upload.answer_fields),
                    input_bytes,
                    transcript_bytes,
                ),
            )
        try:
            return self._receive(id, upload)
        finally:
            with self._transaction() as db:
                query = "SELECT 1 FROM jobs WHERE id = ? AND status = 'uploading'"
                if db.execute(query, [id]).fetchone():
                    self._remove(db, id)

    def _receive(self, id: str, upload: Upload) -> Job:
        (folder := self._folder / id).mkdir(0o700)
        with self._lock(id, "xb") as audio:
            upload.audio.seek(0)
            shutil.copyfileobj(upload.audio, audio)
            audio.flush()
            os.fsync(audio.fileno())
            with replacing(folder / "request") as file:
                file.write(upload.request)
            sync_folder(self._folder)
            with self._transaction() as db:
                # A client's second try may have overtaken its first.
                if earlier := self._earlier(db, upload):
                    return earlier
                db.execute(
                    """UPDATE jobs SET status = 'queued', idempotency_key = ?,
                    fingerprint = ? WHERE id = ?""",
                    (upload.idempotency_key, upload.fingerprint, id),
                )
                return _to_job(self._find(db, id))

    def get(self, id: str) -> Job:
        with self._transaction() as db:
            return _to_job(self._find(db, id))

    def read(self, id: str) -> tuple[bytes, dict[str, Any]]:
        """A completed job's transcript, and its `answer_fields`."""
        with self._transaction() as db:
            row = self._find(db, id)
        if (job := _to_job(row)).status != "completed":
            message = f"The job has no transcript: its status is {job.status}."
            raise GracefulHTTPError(
                f"{message} {job.error.message}" if job.error else message,
                HTTPStatus.CONFLICT,
            )
        try:
            transcript = (self._folder / id / "transcript.json").read_bytes()
        except FileNotFoundError:
            raise _not_found() from None
        return transcript, json.loads(row["answer_fields"])

    def cancel(self, id: str) -> Job:
        """A job that has already ended stays as it is."""
        with self._transaction() as db:
            self._end(db, id, "cancelled")
            job = _to_job(self._find(db, id))
        self._drop_inputs()
        return job

    def delete(self, id: str) -> None:
        with self._transaction() as db:
            self._remove(db, self._find(db, id)["id"])

    def claim(self, models: Collection[str]) -> Claim | None:
        """The oldest queued job for one of these models, if it may start now."""
        with self._transaction() as db:
            db.create_function("is_served", 1, models.__contains__)
            row = db.execute(
                """SELECT id, deaths FROM jobs WHERE status = 'queued'
                AND (model IS NULL OR is_served(model)) ORDER BY rowid LIMIT 1"""
            ).fetchone()
            if row is None:
                return None
            id, deaths = row
            query = "SELECT max(deaths) FROM jobs WHERE status = 'in_progress'"
            (others,) = db.execute(query).fetchone()
            if others is not None and max(deaths, others) >= _DEATHS_TO_RUN_ALONE:
                return None
            try:
                request = (self._folder / id / "request").read_bytes()
                with ExitStack() as on_failure:
                    audio = on_failure.enter_context(self._lock(id))
                    progress = (self._folder / id / "progress.jsonl").open("a+b", 0)
                    on_failure.pop_all()
            except BlockingIOError:
                return None
            except (FileNotFoundError, PermissionError) as error:
                message = f"The job's upload cannot be read: {error.strerror}."
                self._end(
                    db, id, "failed", JobError(code="server_error", message=message)
                )
                return None
            db.execute("UPDATE jobs SET status = 'in_progress' WHERE id = ?", [id])
            return Claim(id, audio, request, progress)

    def report(self, seconds_done: Mapping[str, float]) -> set[str]:
        """Record the progress of claimed jobs. Returns those that should stop."""
        with self._transaction() as db:
            query = "SELECT id, seconds_done FROM jobs WHERE status = 'in_progress'"
            running = dict(map(tuple, db.execute(query)))
            db.executemany(
                "UPDATE jobs SET seconds_done = ? WHERE id = ?",
                [(s, id) for id, s in seconds_done.items() if s > running.get(id, s)],
            )
        return seconds_done.keys() - running.keys()

    def complete(self, id: str, transcript: bytes, duration: float) -> None:
        with self._transaction() as db:
            if db.execute(
                """UPDATE jobs SET duration = ?, seconds_done = ?
                WHERE id = ? AND status = 'in_progress'""",
                (duration, duration, id),
            ).rowcount:
                with replacing(self._folder / id / "transcript.json") as file:
                    file.write(transcript)
                self._end(db, id, "completed", transcript_bytes=len(transcript))
        self._drop_inputs()

    def fail(self, id: str, error: JobError) -> None:
        with self._transaction() as db:
            self._end(db, id, "failed", error)
        self._drop_inputs()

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
        now = time.time()
        with self._transaction() as db:
            for id, status in db.execute(
                """SELECT id, status FROM jobs WHERE expires_at <= ?
                OR status = 'in_progress'
                OR (status = 'uploading' AND created_at < ?)""",
                (now, now - _LOCKING_S),
            ).fetchall():
                if not self._is_abandoned(id):
                    continue
                if status == "in_progress":
                    self._count_death(db, id, _DIED)
                else:
                    self._remove(db, id)
        self._drop_inputs()

    def measure(self) -> dict[str, float]:
        """The jobs that have not ended, their audio that is left, and all bytes."""
        with self._transaction() as db:
            row = db.execute(
                """SELECT total(status = 'queued') AS queued,
                total(status = 'in_progress') AS in_progress,
                total((duration - seconds_done) * (expires_at IS NULL)) AS seconds_left,
                total(input_bytes + transcript_bytes) AS bytes FROM jobs"""
            ).fetchone()
        return dict(row)
