# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The job store, with no engine. Closing a claim's audio stands for a crash."""

import asyncio
import errno
import hashlib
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
from vllm.entrypoints.speech_to_text.jobs.protocol import ContentQuery, JobError
from vllm.entrypoints.speech_to_text.jobs.store import JobStore, Upload, use_store
from vllm.exceptions import GracefulHTTPError

pytestmark = pytest.mark.skip_global_cleanup

DAY = 86400
ERROR = JobError(code="server_error", message="Broken.")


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
    store.sweep()


@pytest.fixture
def store(tmp_path):
    return JobStore(tmp_path, 10_000, DAY)


@pytest.fixture
def later(monkeypatch):
    now = time.time()
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_a_job_keeps_only_its_transcript_and_then_nothing(store, tmp_path, later):
    id = store.add(upload()).id
    assert status_of(store.read, id) == 409
    claim = store.claim([])
    assert (claim.id, claim.audio.read(), claim.request) == (id, b"audio", b"request")
    assert store.report({id: 0.5}) == set()
    assert store.get(id).seconds_done == 0.5

    store.complete(id, b"words", 1)
    claim.audio.close()
    later(DAY - 60)
    store.sweep()
    assert store.read(id) == (b"words", {})
    assert files(tmp_path) == ["transcript.json"]

    later(DAY + 60)
    store.sweep()
    assert status_of(store.get, id) == 404
    assert not list(tmp_path.glob("job_*"))


@pytest.mark.parametrize("stop", [JobStore.cancel, JobStore.delete])
def test_a_stopped_job_does_not_come_back(store, tmp_path, stop):
    id = store.add(upload()).id
    claim = store.claim([])
    stop(store, id)
    assert store.report({id: 0}) == {id}
    store.complete(id, b"words", 1)
    store.retry(id, ERROR)
    store.give_back(id)
    crash(store, claim)
    assert store.claim([]) is None
    assert files(tmp_path) == []
    assert store.measure()["bytes"] == 0


@pytest.mark.parametrize("id", ["..", ".", "", "jobs.sqlite", "a\0b", "' OR 1 --"])
def test_an_id_names_no_path(store, id):
    job = store.add(upload())
    for call in (store.get, store.read, store.cancel, store.delete):
        assert status_of(call, id) == 404
    assert store.get(job.id) == job


def test_uploads_with_one_key_are_one_job(store, tmp_path):
    same = {"idempotency_key": "key", "fingerprint": "a"}
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(store.add, [upload(**same) for _ in range(6)]))
    assert len({job.id for job in jobs}) == 1
    assert files(tmp_path) == ["audio", "request"]
    assert status_of(store.add, upload(**same | {"fingerprint": "b"})) == 422


def sent_with(authorization, fingerprint="a"):
    key, ownerless = payloads.idempotency_keys("key", authorization)
    return upload(idempotency_key=key, ownerless_key=ownerless, fingerprint=fingerprint)


def test_a_key_belongs_to_its_api_key(store):
    ids = [store.add(sent_with(who)).id for who in ("", "Bearer ada", "Bearer bob")]
    assert len(set(ids)) == 3
    assert store.add(sent_with("bearer ada")).id == ids[1]
    assert store.add(sent_with("Bearer eve", fingerprint="b")).id not in ids


def test_a_key_that_was_stored_with_no_owner_finds_its_job_once(store):
    key = hashlib.sha256(b"key").hexdigest()
    old = store.add(upload(idempotency_key=key, fingerprint="a"))
    assert store.add(sent_with("Bearer eve", fingerprint="b")).id != old.id
    assert store.add(sent_with("Bearer ada")).id == old.id
    assert store.add(sent_with("Bearer bob")).id != old.id
    assert store.add(sent_with("Bearer ada")).id == old.id


@pytest.mark.parametrize("folder_is", ["new", "empty", "an old store", "shared"])
def test_other_users_can_read_nothing(tmp_path, request, caplog_vllm, folder_is):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    folder = tmp_path / "store"
    if folder_is == "an old store":
        shutil.copytree(Path(__file__).with_name("version_1"), folder)
    elif folder_is != "new":
        folder.mkdir()
    if folder_is == "shared":
        (folder / "job_notes").mkdir()

    JobStore(folder, 1e9, DAY).add(upload())
    paths = [folder, *folder.iterdir()]
    is_open = {path.name for path in paths if path.stat().st_mode & 0o077}
    assert is_open == ({"store", "job_notes"} if folder_is == "shared" else set())
    assert ("can list the ids" in caplog_vllm.text) == (folder_is == "shared")


def test_statements_keep_to_sqlite_3_26():
    source = Path(inspect.getfile(JobStore)).read_text()
    newer = r"FILTER|RETURNING|STRICT|NULLS |DROP COLUMN|->>|\b(json_\w+|i{2}f)\("
    assert not re.search(newer, source)


def test_each_job_goes_to_one_server(tmp_path):
    stores = [JobStore(tmp_path, 1e9, DAY) for _ in range(4)]
    ids = [stores[0].add(upload()).id for _ in range(20)]

    def work(store):
        claims = []
        while claim := store.claim([]):
            claims.append(claim)
            store.sweep()
        return claims

    with ThreadPoolExecutor(4) as pool:
        claims = sum(pool.map(work, stores), [])
    assert sorted(claim.id for claim in claims) == sorted(ids)


def test_a_job_waits_for_a_server_with_its_model(store):
    named, unnamed = store.add(upload(model="a")), store.add(upload())
    claim = store.claim(["b"])
    assert claim.id == unnamed.id
    assert store.claim(["b"]) is None
    assert store.claim(["b", "a"]).id == named.id


def test_a_job_that_kills_the_server_fails_alone(store):
    ids = [store.add(upload()).id for _ in range(3)]
    deaths = 0
    while claims := list(iter(lambda: store.claim([]), None)):
        if ids[1] in [claim.id for claim in claims]:
            deaths += 1
        else:
            for claim in claims:
                store.complete(claim.id, b"words", 1)
        crash(store, *claims)
    assert deaths == 4
    assert [store.get(id).status for id in ids] == ["completed", "failed", "completed"]
    assert "broke down" in store.get(ids[1]).error.message


def test_orderly_restarts_do_not_count_against_a_job(store):
    id = store.add(upload()).id
    for _ in range(6):
        claim = store.claim([])
        store.give_back(id)
        crash(store, claim)
    assert store.get(id).status == "queued"


def test_a_job_whose_audio_is_gone_fails_and_blocks_none(store, tmp_path):
    first, second = store.add(upload()), store.add(upload())
    (tmp_path / first.id / "audio").unlink()
    assert (store.claim([]) or store.claim([])).id == second.id
    assert store.get(first.id).status == "failed"


def test_a_full_store_refuses_until_a_job_ends(store):
    first = store.add(upload(bytes(6000)))
    assert status_of(store.add, upload(bytes(6000))) == 507
    # This one has no room for its transcript.
    assert status_of(store.add, upload(duration=2, channels=2)) == 507
    store.cancel(first.id)
    assert store.add(upload(bytes(6000))).status == "queued"


def test_a_full_disk_refuses(tmp_path):
    store = JobStore(tmp_path, float("inf"), DAY)
    hours = shutil.disk_usage(tmp_path).free
    assert status_of(store.add, upload(duration=hours)) == 507


def test_an_upload_that_fills_the_disk_leaves_nothing(store, tmp_path):
    class Unwritable(io.BytesIO):
        def read(self, size):
            raise OSError(errno.ENOSPC, "No space left on device")

    assert status_of(store.add, replace(upload(), audio=Unwritable(b"audio"))) == 507
    assert not list(tmp_path.glob("job_*"))
    assert store.measure()["bytes"] == 0


DIE_WHILE_UPLOADING = """
import io, os, pathlib, sys
from vllm.entrypoints.speech_to_text.jobs.store import JobStore, Upload

class Deadly(io.BytesIO):
    def read(self, size):
        os._exit(9)

store = JobStore(pathlib.Path(sys.argv[1]), 1e9, 1)
store.add(Upload(Deadly(b"audio"), b"request", None, 1, 1, {}))
"""


def test_what_a_killed_upload_left_is_removed(store, tmp_path, later):
    assert subprocess.call([sys.executable, "-c", DIE_WHILE_UPLOADING, tmp_path]) == 9
    assert files(tmp_path) == ["audio"]
    assert store.claim([]) is None
    later(3600)
    store.sweep()
    assert not list(tmp_path.glob("job_*"))


def test_a_newer_format_is_refused(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ValueError, match="format version 2"):
        JobStore(tmp_path, 1e9, DAY)


def test_a_store_of_version_1_opens_whole(tmp_path):
    """A server wrote this store, and was killed. Never write it anew."""
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "store")
    store = JobStore(tmp_path / "store", 1e9, DAY)
    store.sweep()
    transcript, fields = store.read("job_71ef453d93836caec206c7463502157a")
    srt = payloads.write_answer(transcript, fields, ContentQuery()).body.decode()
    assert srt.endswith("01,500 --> 00:00:03,000\nSpeaker 1: Until next time.\n\n")
    everything = {
        "response_format": "diarized_json",
        "timestamp_granularities[]": ["word"],
    }
    answer = payloads.write_answer(transcript, fields, ContentQuery(**everything))
    assert json.loads(transcript).items() <= json.loads(answer.body).items()
    assert store.get("job_a2cbfa52e60a6ee952378710a051ec61").status == "cancelled"

    # Two were running, and one was queued.
    claims = list(iter(lambda: store.claim(["m"]), None))
    assert [claim.id[:8] for claim in claims] == ["job_d494", "job_a285", "job_1ddb"]
    for claim in claims:
        request = payloads.load_request(claim.request, claim.audio)
        assert (request.prompt, request.keywords) == ("M", ["ada"])
        assert (request.file.filename, len(claim.audio.read())) == ("talk.wav", 4844)
