# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The folder that holds the jobs, which several servers may share.

    jobs.sqlite              a row for each job
    ID/audio, ID/request     until the job ends
    ID/progress.jsonl        from its first run, unless it is completed
    ID/transcript.json       once it is completed

Whoever uploads or runs a job holds a lock on its audio. The kernel frees that lock
when a process dies, which is how the others know. A row is written before its files
and deleted after them, so a crash leaves no file that nobody knows of.

The statements keep to SQLite 3.26 without extensions, which is what RHEL 8 has.
"""

import errno
import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from fastapi.concurrency import run_in_threadpool

from vllm.entrypoints.launchers.utils.whole_file import sync_folder
from vllm.exceptions import GracefulHTTPError
from vllm.logger import init_logger

from .protocol import JobError

logger = init_logger(__name__)

_T = TypeVar("_T")

STORE_ERRORS = (OSError, sqlite3.Error)

# The statements that make each format version out of the one before it.
_VERSIONS = (
    (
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
    ),
    (
        # A server of version 1 that still runs would show a job to any API key.
        # The new name shuts it out.
        "ALTER TABLE jobs RENAME TO job",
        "ALTER TABLE job ADD COLUMN owner TEXT",
        "ALTER TABLE job ADD COLUMN filename TEXT",
        "ALTER TABLE job ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE job ADD COLUMN request_id TEXT",
        "ALTER TABLE job ADD COLUMN url_fingerprint TEXT",
        "ALTER TABLE job ADD COLUMN queued_at REAL",
        "CREATE INDEX by_owner ON job (owner, id)",
        "CREATE TABLE store (salt BLOB NOT NULL)",
        "INSERT INTO store VALUES (randomblob(16))",
    ),
)
FORMAT_VERSION = len(_VERSIONS)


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


class JobDatabase:
    """Every method blocks, and may be called from any thread or process."""

    def __init__(self, folder: Path, keep_s: float) -> None:
        """Make the store, or bring it to the newest format in one transaction."""
        self.folder, self._keep_s = folder, keep_s
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # SQLite gives its journal the mode of the database.
        (folder / "jobs.sqlite").touch(0o600)
        _make_private(folder)
        with self.transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"The job store in {folder} has format version {version}, and "
                    f"this vLLM reads up to {FORMAT_VERSION}. Upgrade vLLM."
                )
            for number, statements in enumerate(_VERSIONS[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {number}"):
                    db.execute(statement)
            self.salt: bytes = db.execute("SELECT salt FROM store").fetchone()[0]
        sync_folder(folder)
        if 0 < version < FORMAT_VERSION:
            logger.info(
                "The job store now has format version %d. Servers of an earlier "
                "release can no longer use it.",
                FORMAT_VERSION,
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Only one is open at a time, over all servers."""
        with closing(sqlite3.connect(self.folder / "jobs.sqlite", 60)) as db, db:
            db.row_factory = sqlite3.Row
            # A journal that keeps its space lets rows change on a full disk.
            db.execute("PRAGMA journal_mode = PERSIST")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("BEGIN IMMEDIATE")
            yield db

    def lock(self, id: str, mode: str = "r+b") -> BinaryIO:
        """Open a job's audio. Raises `BlockingIOError` if someone has it."""
        audio: Any = (self.folder / id / "audio").open(mode)
        try:
            fcntl.flock(audio, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            audio.close()
            raise
        return audio

    def wipe_journal(self) -> None:
        """The journal keeps old copies of rows, with their names and metadata."""
        journal = self.folder / "jobs.sqlite-journal"
        # A transaction that changes nothing does not use it, and keeps others out.
        with self.transaction(), suppress(OSError), journal.open("r+b") as file:
            file.write(bytes(os.fstat(file.fileno()).st_size))

    def remove(self, db: sqlite3.Connection, id: str) -> None:
        """Call `wipe_journal` next."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder / id)
        db.execute("DELETE FROM job WHERE id = ?", [id])

    def end(
        self,
        db: sqlite3.Connection,
        id: str,
        status: str,
        error: JobError | None = None,
    ) -> None:
        """A job that has already ended stays as it is. Call `drop_inputs` next."""
        if db.execute(
            """UPDATE job SET status = ?, error = ?, expires_at = ?
            WHERE id = ? AND status IN ('queued', 'in_progress')""",
            (
                status,
                error and error.model_dump_json(),
                int(time.time() + self._keep_s),
                id,
            ),
        ).rowcount:
            cause = f" error={error.message!r}" if error else ""
            log = logger.warning if error else logger.info
            log("Job %s has ended: status=%s%s", id, status, cause)

    def drop_inputs(self) -> None:
        """Keep only what ended jobs have transcribed, now that their ends are on the
        disk."""
        with self.transaction() as db:
            query = "SELECT id, status FROM job WHERE input_bytes AND expires_at > 0"
            for id, status in db.execute(query).fetchall():
                kept = "transcript.json" if status == "completed" else "progress.jsonl"
                size = 0
                for path in (self.folder / id).glob("*"):
                    if path.name != kept or not (size := path.stat().st_size):
                        path.unlink()
                db.execute(
                    "UPDATE job SET input_bytes = 0, transcript_bytes = ? WHERE id = ?",
                    (size, id),
                )
