# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The job store, with no engine. Closing a claim's audio stands for a crash."""

import asyncio
import errno
import inspect
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import regex as re

from vllm.entrypoints.speech_to_text.jobs import payloads
from vllm.entrypoints.speech_to_text.jobs.database import JobDatabase, use_store
from vllm.entrypoints.speech_to_text.jobs.idempotency import IdempotencyKey
from vllm.entrypoints.speech_to_text.jobs.job_queue import JobQueue
from vllm.entrypoints.speech_to_text.jobs.protocol import (
    ContentQuery,
    JobError,
    ListQuery,
)
from vllm.entrypoints.speech_to_text.jobs.store import JobStore, Upload
from vllm.exceptions import GracefulHTTPError

pytestmark = pytest.mark.skip_global_cleanup

DAY = 86400
ERROR = JobError(code="server_error", message="Broken.")


# The store knows a caller only by the hash of its key.
ADA, BOB = "ada", "bob"


def open_store(folder, max_bytes=1e9):
    """The store, with the other two sides of its folder at hand."""
    database = JobDatabase(folder, DAY)
    store = JobStore(database, max_bytes)
    store.database, store.queue = database, JobQueue(database)
    return store


def copy_of(fixture, tmp_path):
    return shutil.copytree(Path(__file__).with_name(fixture), tmp_path / "store")


def upload(audio=b"audio", **fields):
    return replace(Upload(io.BytesIO(audio), b"request", None, 1, 1, {}), **fields)


def files(folder):
    return sorted(path.name for path in folder.glob("job_*/*"))


def status_of(call, *args):
    with pytest.raises(GracefulHTTPError) as caught:
        asyncio.run(use_store(call, *args))
    return caught.value.http_status


def crash(store, *claims):
    for claim in claims:
        claim.audio.close()
    store.queue.sweep()


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path, 10_000)


@pytest.fixture
def later(monkeypatch):
    now = time.time()
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_a_job_keeps_only_its_transcript_and_then_nothing(store, tmp_path, later):
    id = store.add(upload()).id
    assert status_of(store.read, id, ADA) == 409
    claim = store.queue.claim([])
    assert (claim.id, claim.audio.read(), claim.request) == (id, b"audio", b"request")
    assert store.queue.report({id: 0.5}) == set()
    assert store.get(id, ADA).seconds_done == 0.5

    store.queue.complete(id, b"words", 1)
    claim.audio.close()
    later(DAY - 60)
    store.queue.sweep()
    assert store.read(id, ADA)[1:] == (b"words", {})
    assert files(tmp_path) == ["transcript.json"]

    later(DAY + 60)
    store.queue.sweep()
    assert status_of(store.get, id, ADA) == 404
    assert not list(tmp_path.glob("job_*"))


@pytest.mark.parametrize("stop", [JobStore.cancel, JobStore.delete])
def test_a_stopped_job_does_not_come_back(store, tmp_path, stop):
    id = store.add(upload()).id
    claim = store.queue.claim([])
    stop(store, id, ADA)
    assert store.queue.report({id: 0}) == {id}
    store.queue.complete(id, b"words", 1)
    store.queue.retry(id, ERROR)
    store.queue.give_back(id)
    crash(store, claim)
    assert store.queue.claim([]) is None
    assert files(tmp_path) == []
    assert store.queue.measure()["bytes"] == 0


@pytest.mark.parametrize("id", ["..", ".", "", "jobs.sqlite", "a\0b", "' OR 1 --"])
def test_an_id_names_no_path(store, id):
    job = store.add(upload())
    for call in (store.get, store.read, store.cancel, store.delete):
        assert status_of(call, id, ADA) == 404
    assert store.get(job.id, ADA) == job


def test_uploads_with_one_key_are_one_job(store, tmp_path):
    same = {"key": IdempotencyKey("key", fingerprint="a")}
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(store.add, [upload(**same) for _ in range(6)]))
    assert len({job.id for job in jobs}) == 1
    assert files(tmp_path) == ["audio", "request"]
    other = upload(key=IdempotencyKey("key", fingerprint="b"))
    assert status_of(store.add, other) == 422


@pytest.mark.parametrize("expires", [False, True])
def test_no_trace_is_left_of_a_jobs_labels(store, tmp_path, later, expires):
    metadata = {str(n): "Lovelace" * 64 for n in range(16)}
    id = store.add(upload(filename="Lovelace.wav", metadata=metadata)).id
    other = store.add(upload())
    store.cancel(id, ADA)
    if expires:
        later(DAY + 60)
        store.queue.sweep()
    else:
        store.delete(id, ADA)
    for path in tmp_path.glob("jobs.sqlite*"):
        assert b"Lovelace" not in path.read_bytes()
    assert store.get(other.id, ADA) == other


def test_another_callers_job_is_not_found_and_not_changed(store):
    job = store.add(upload(owner=ADA))
    for call in (store.get, store.read, store.cancel, store.delete):
        assert status_of(call, job.id, BOB) == 404
    assert status_of(store.read, job.id, BOB, True) == 404
    assert store.get(job.id, ADA) == job


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_go_on_after_a_job_that_is_gone(store, order):
    jobs = [store.add(upload(owner=who)) for who in [ADA, BOB, None, ADA] * 2 + [ADA]]
    mine = [jobs[n].id for n in (0, 3, 4, 7, 8)][:: 1 if order == "asc" else -1]
    pages, after = [], None
    while not pages or pages[-1].has_more:
        pages.append(store.page(ListQuery(limit=2, order=order, after=after), ADA))
        store.delete(after := pages[-1].last_id, ADA)
    ids = [[job.id for job in page.data] for page in pages]
    assert ids == [mine[:2], mine[2:4], mine[4:]]
    assert [page.first_id for page in pages] == mine[::2]
    assert not store.page(ListQuery(limit=2), ADA).has_more


@pytest.mark.parametrize("folder_is", ["new", "empty", "an old store", "shared"])
def test_other_users_can_read_nothing(tmp_path, request, caplog_vllm, folder_is):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    folder = tmp_path / "store"
    if folder_is == "an old store":
        copy_of("version_1", tmp_path)
    elif folder_is != "new":
        folder.mkdir()
    if folder_is == "shared":
        (folder / "job_notes").mkdir()

    open_store(folder).add(upload())
    paths = [folder, *folder.iterdir()]
    is_open = {path.name for path in paths if path.stat().st_mode & 0o077}
    assert is_open == ({"store", "job_notes"} if folder_is == "shared" else set())
    assert ("can list the ids" in caplog_vllm.text) == (folder_is == "shared")


def test_statements_keep_to_sqlite_3_26():
    modules = Path(inspect.getfile(JobStore)).parent.glob("*.py")
    source = "".join(path.read_text() for path in modules)
    newer = r"FILTER|RETURNING|STRICT|NULLS |DROP COLUMN|->>|\b(json_\w+|i{2}f)\("
    assert not re.search(newer, source)


def test_each_job_goes_to_one_server(tmp_path):
    stores = [open_store(tmp_path) for _ in range(4)]
    ids = [stores[0].add(upload()).id for _ in range(20)]

    def work(store):
        claims = []
        while claim := store.queue.claim([]):
            claims.append(claim)
            store.queue.sweep()
        return claims

    with ThreadPoolExecutor(4) as pool:
        claims = sum(pool.map(work, stores), [])
    assert sorted(claim.id for claim in claims) == sorted(ids)


def test_a_job_waits_for_a_server_with_its_model(store):
    named, unnamed = store.add(upload(model="a")), store.add(upload())
    claim = store.queue.claim(["b"])
    assert claim.id == unnamed.id
    assert store.queue.claim(["b"]) is None
    assert store.queue.claim(["b", "a"]).id == named.id


def test_a_job_that_kills_the_server_fails_alone(store):
    ids = [store.add(upload()).id for _ in range(3)]
    deaths = 0
    while claims := list(iter(lambda: store.queue.claim([]), None)):
        if ids[1] in [claim.id for claim in claims]:
            deaths += 1
        else:
            for claim in claims:
                store.queue.complete(claim.id, b"words", 1)
        crash(store, *claims)
    assert deaths == 4
    assert [store.get(id, ADA).status for id in ids] == [
        "completed",
        "failed",
        "completed",
    ]
    assert "broke down" in store.get(ids[1], ADA).error.message


def test_orderly_restarts_do_not_count_against_a_job(store):
    id = store.add(upload()).id
    for _ in range(6):
        claim = store.queue.claim([])
        store.queue.give_back(id)
        crash(store, claim)
    assert store.get(id, ADA).status == "queued"


def test_a_job_whose_audio_is_gone_fails_and_blocks_none(store, tmp_path):
    first, second = store.add(upload()), store.add(upload())
    (tmp_path / first.id / "audio").unlink()
    assert (store.queue.claim([]) or store.queue.claim([])).id == second.id
    assert store.get(first.id, ADA).status == "failed"


def test_a_full_store_refuses_until_a_job_ends(store):
    first = store.add(upload(bytes(6000)))
    assert status_of(store.add, upload(bytes(6000))) == 507
    # This one has no room for its transcript.
    assert status_of(store.add, upload(duration=2, channels=2)) == 507
    store.cancel(first.id, ADA)
    assert store.add(upload(bytes(6000))).status == "queued"


def test_a_full_disk_refuses(tmp_path):
    store = open_store(tmp_path, float("inf"))
    hours = shutil.disk_usage(tmp_path).free
    assert status_of(store.add, upload(duration=hours)) == 507


def test_an_upload_that_fills_the_disk_leaves_nothing(store, tmp_path):
    class Unwritable(io.BytesIO):
        def read(self, size):
            raise OSError(errno.ENOSPC, "No space left on device")

    assert status_of(store.add, replace(upload(), audio=Unwritable(b"audio"))) == 507
    assert not list(tmp_path.glob("job_*"))
    assert store.queue.measure()["bytes"] == 0


DIE_WHILE_UPLOADING = """
import io, os, pathlib, sys
from vllm.entrypoints.speech_to_text.jobs.database import JobDatabase
from vllm.entrypoints.speech_to_text.jobs.store import JobStore, Upload

class Deadly(io.BytesIO):
    def read(self, size):
        os._exit(9)

store = JobStore(JobDatabase(pathlib.Path(sys.argv[1]), 1), 1e9)
store.add(Upload(Deadly(b"audio"), b"request", None, 1, 1, {}))
"""


def test_what_a_killed_upload_left_is_removed(store, tmp_path, later):
    assert subprocess.call([sys.executable, "-c", DIE_WHILE_UPLOADING, tmp_path]) == 9
    assert files(tmp_path) == ["audio"]
    assert store.queue.claim([]) is None
    later(3600)
    store.queue.sweep()
    assert not list(tmp_path.glob("job_*"))


def test_a_newer_format_is_refused(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(ValueError, match="format version 3"):
        open_store(tmp_path)


def test_a_store_of_version_1_opens_whole(tmp_path):
    """A server wrote this store, and was killed. Never write it anew."""
    store = open_store(copy_of("version_1", tmp_path))
    store.queue.sweep()
    job, transcript, fields = store.read("job_71ef453d93836caec206c7463502157a", ADA)
    srt = payloads.write_answer(job, transcript, fields, ContentQuery()).body.decode()
    assert srt.endswith("01,500 --> 00:00:03,000\nSpeaker 1: Until next time.\n\n")
    everything = {
        "response_format": "diarized_json",
        "timestamp_granularities[]": ["word"],
    }
    answer = payloads.write_answer(job, transcript, fields, ContentQuery(**everything))
    assert json.loads(transcript).items() <= json.loads(answer.body).items()
    assert store.get("job_a2cbfa52e60a6ee952378710a051ec61", ADA).status == "cancelled"

    # Two were running, and one was queued.
    claims = list(iter(lambda: store.queue.claim(["m"]), None))
    assert [claim.id[:8] for claim in claims] == ["job_d494", "job_a285", "job_1ddb"]
    for claim in claims:
        request = payloads.load_request(claim.request, claim.audio)
        assert (request.prompt, request.keywords) == ("M", ["ada"])
        assert (request.file.filename, len(claim.audio.read())) == ("talk.wav", 4844)
    assert (job.filename, job.metadata) == (None, {})
    assert store.get(job.id, BOB) == job
    assert store.page(ListQuery(), ADA).data == []


def test_servers_that_start_together_migrate_once(tmp_path):
    folder = copy_of("version_1", tmp_path)
    with ThreadPoolExecutor(6) as pool:
        stores = list(pool.map(open_store, [folder] * 6))
    assert len({store.database.salt for store in stores}) == 1
    assert stores[0].queue.measure()["in_progress"] == 2
    # This is how a server of version 1 looks for a job, whoever asks.
    with (
        closing(sqlite3.connect(folder / "jobs.sqlite")) as db,
        pytest.raises(sqlite3.OperationalError),
    ):
        db.execute("SELECT * FROM jobs")


def test_a_migration_that_breaks_off_changes_nothing(tmp_path):
    folder = copy_of("version_1", tmp_path)
    with closing(sqlite3.connect(folder / "jobs.sqlite")) as db:
        # One of the migration's last statements fails on this.
        db.execute("CREATE TABLE store (other)")
        before = list(db.iterdump())
        with pytest.raises(sqlite3.OperationalError):
            open_store(folder)
        assert list(db.iterdump()) == before
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
