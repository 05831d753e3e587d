# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The store as clients use it: they add, find, read and stop their own jobs."""

import io
import json
import os
import secrets
import shutil
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple

from vllm.entrypoints.launchers.utils.whole_file import replacing, sync_folder
from vllm.exceptions import GracefulHTTPError
from vllm.logger import init_logger

from .database import JobDatabase
from .idempotency import IdempotencyKey, find_earlier
from .protocol import Job, JobList, ListQuery

logger = init_logger(__name__)

# Room that is kept for a transcript with logprobs, for each second of a channel.
_TRANSCRIPT_BYTES_PER_S = 1000
# What the database may need of the disk to record the ends of the accepted jobs.
_SPARE_BYTES = 16_000_000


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
    owner: str | None = None
    """The hash of an API key, or `None` if the id is enough to use the job."""
    key: IdempotencyKey | None = None
    filename: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    request_id: str | None = None


class Content(NamedTuple):
    job: Job
    data: bytes
    """A completed job's transcript, or any other job's progress."""
    answer_fields: dict[str, Any]


def _to_job(row: sqlite3.Row) -> Job:
    fields = {name: row[name] for name in Job.model_fields.keys() & row.keys()}
    for name in ("error", "metadata"):
        fields[name] = json.loads(row[name] or "null")
    return Job(**fields)


def _new_id() -> str:
    """Ids sort by their time, so that a page can follow a job that is gone."""
    return f"job_{time.time_ns() // 1000:013x}{secrets.randbits(76):019x}"


def _not_found() -> GracefulHTTPError:
    message = "There is no job with this id. It may have expired, or been deleted."
    return GracefulHTTPError(message, HTTPStatus.NOT_FOUND)


class JobStore:
    """Every method blocks, and may be called from any thread or process.

    A `caller` is the hash of an API key. Another caller's job is not found.
    """

    def __init__(self, database: JobDatabase, max_bytes: float) -> None:
        self._database, self._folder = database, database.folder
        self._transaction, self._max_bytes = database.transaction, max_bytes

    def _find(self, db: sqlite3.Connection, id: str, caller: str | None) -> sqlite3.Row:
        """An id becomes part of a path only after it has been found here."""
        if row := db.execute(
            """SELECT * FROM job WHERE id = ? AND status != 'uploading'
            AND (owner IS NULL OR owner = ?)""",
            (id, caller),
        ).fetchone():
            return row
        raise _not_found()

    def _check_room(self, db: sqlite3.Connection, size: int) -> None:
        stored, promised = db.execute(
            """SELECT total(input_bytes + transcript_bytes),
            total(input_bytes * (status = 'uploading'))
            + total(transcript_bytes * (expires_at IS NULL)) FROM job"""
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

    def find_by_url(self, key: IdempotencyKey) -> Job | None:
        """The job that this key has made from the very same URL and fields."""
        with self._transaction() as db:
            row = db.execute(
                "SELECT * FROM job WHERE idempotency_key = ? AND url_fingerprint = ?",
                (key.stored, key.url_fingerprint),
            ).fetchone()
        return row and _to_job(row)

    def add(self, upload: Upload) -> Job:
        """The new job once it is on the disk, or the one that has its key."""
        input_bytes = upload.audio.seek(0, io.SEEK_END) + len(upload.request)
        seconds = upload.duration * upload.channels
        transcript_bytes = round(seconds * _TRANSCRIPT_BYTES_PER_S)
        with self._transaction() as db:
            if earlier := find_earlier(db, upload.key):
                return _to_job(earlier)
            self._check_room(db, input_bytes + transcript_bytes)
            db.execute(
                """INSERT INTO job (id, status, created_at, model, duration,
                answer_fields, input_bytes, transcript_bytes, owner, filename,
                metadata, request_id)
                VALUES (?, 'uploading', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
                (
                    id := _new_id(),
                    int(time.time()),
                    upload.model,
                    upload.duration,
                    json.dumps(upload.answer_fields),
                    input_bytes,
                    transcript_bytes,
                    upload.owner,
                    upload.filename,
                    json.dumps(upload.metadata),
                    upload.request_id,
                ),
            )
        try:
            return self._receive(id, upload)
        finally:
            with self._transaction() as db:
                query = "SELECT 1 FROM job WHERE id = ? AND status = 'uploading'"
                if is_unfinished := db.execute(query, [id]).fetchone():
                    self._database.remove(db, id)
            if is_unfinished:
                self._database.wipe_journal()

    def _receive(self, id: str, upload: Upload) -> Job:
        (folder := self._folder / id).mkdir(0o700)
        with self._database.lock(id, "xb") as audio:
            upload.audio.seek(0)
            shutil.copyfileobj(upload.audio, audio)
            audio.flush()
            os.fsync(audio.fileno())
            with replacing(folder / "request") as file:
                file.write(upload.request)
            sync_folder(self._folder)
            with self._transaction() as db:
                # A client's second try may have overtaken its first.
                if earlier := find_earlier(db, key := upload.key):
                    return _to_job(earlier)
                db.execute(
                    """UPDATE job SET status = 'queued', queued_at = ?,
                    idempotency_key = ?, fingerprint = ?, url_fingerprint = ?
                    WHERE id = ?""",
                    (
                        time.time(),
                        key and key.stored,
                        key and key.fingerprint,
                        key and key.url_fingerprint,
                        id,
                    ),
                )
                return _to_job(self._find(db, id, upload.owner))

    def get(self, id: str, caller: str) -> Job:
        with self._transaction() as db:
            return _to_job(self._find(db, id, caller))

    def page(self, query: ListQuery, caller: str) -> JobList:
        """Some of the jobs that the caller owns."""
        follows, start = {"asc": (">", ""), "desc": ("<", "~")}[query.order]
        with self._transaction() as db:
            rows = db.execute(
                f"""SELECT * FROM job WHERE owner = ? AND id {follows} ?
                AND status != 'uploading' ORDER BY id {query.order} LIMIT ?""",
                (caller, query.after or start, query.limit + 1),
            ).fetchall()
        jobs = list(map(_to_job, rows[: query.limit]))
        return JobList(
            data=jobs,
            first_id=jobs[0].id if jobs else None,
            last_id=jobs[-1].id if jobs else None,
            has_more=len(rows) > query.limit,
        )

    def read(self, id: str, caller: str, partial: bool = False) -> Content:
        """Only with `partial` may the job be one that is not completed."""
        file = None
        with self._transaction() as db:
            job = _to_job(row := self._find(db, id, caller))
            is_whole = job.status == "completed"
            if not (is_whole or partial):
                raise GracefulHTTPError(
                    f"The job has no whole transcript: its status is {job.status}. "
                    + (f"{job.error.message} " if job.error else "")
                    + "Add partial=true for what is done of it.",
                    HTTPStatus.CONFLICT,
                )
            # Once the file is open, the job may end or go without harm.
            with suppress(FileNotFoundError):
                name = "transcript.json" if is_whole else "progress.jsonl"
                file = (self._folder / id / name).open("rb")
        if is_whole and not file:
            raise _not_found()
        with file or io.BytesIO() as source:
            return Content(job, source.read(), json.loads(row["answer_fields"]))

    def cancel(self, id: str, caller: str) -> Job:
        """A job that has already ended stays as it is."""
        with self._transaction() as db:
            self._database.end(db, self._find(db, id, caller)["id"], "cancelled")
            job = _to_job(self._find(db, id, caller))
        self._database.drop_inputs()
        return job

    def delete(self, id: str, caller: str) -> None:
        with self._transaction() as db:
            self._database.remove(db, self._find(db, id, caller)["id"])
        self._database.wipe_journal()
        logger.info("Job %s is deleted.", id)
