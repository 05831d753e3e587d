# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the store makes of a request: its metadata, its file's name, and its keys."""

import hashlib
import hmac
import io
import json
import sys

import pytest
from fastapi import UploadFile

from vllm.entrypoints.speech_to_text.jobs import hand_over, payloads
from vllm.entrypoints.speech_to_text.jobs.idempotency import IdempotencyKey
from vllm.entrypoints.speech_to_text.jobs.owners import Caller, hash_api_key
from vllm.entrypoints.speech_to_text.jobs.protocol import ContentQuery, ListQuery
from vllm.entrypoints.speech_to_text.segments.server.form import TranscriptionForm
from vllm.exceptions import VLLMValidationError

from .test_store import copy_of, open_store, status_of, upload

pytestmark = pytest.mark.skip_global_cleanup


def form(audio=b"audio", name="a.wav", **fields):
    file = UploadFile(io.BytesIO(audio), filename=name)
    return TranscriptionForm.model_validate({"file": file, **fields})


def caller(store, api_key):
    return Caller(api_key, hash_api_key(api_key, store.database.salt), True)


def sent(store, api_key, request, header="key"):
    who = caller(store, api_key)
    key = IdempotencyKey.of(header, who, request).with_file(request)
    return upload(owner=who.hash, key=key)


@pytest.fixture
def store(tmp_path):
    # Its salt is the same in every test, so each API key is hashed only once.
    return open_store(copy_of("version_2", tmp_path))


def test_metadata_may_be_as_large_as_openais():
    most = {f"{n:🙂<64}": "🙂" * 512 for n in "abcdefghijklmnop"}
    spread = {f"metadata[{key}]": value for key, value in most.items()}
    for fields in (spread, {"metadata": json.dumps(most)}):
        assert payloads.get_metadata(form(**fields)) == most


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({f"metadata[{n}]": "" for n in range(17)}, "at most 16 pairs"),
        ({f"metadata[{'k' * 65}]": ""}, "keys of 1 to 64"),
        ({"metadata[]": "a"}, "keys of 1 to 64"),
        ({"metadata[a]": "v" * 513}, "values of at most 512"),
        ({"metadata[a]": ["b", "c"]}, "one string"),
        ({"metadata[a][]": "b"}, "one string"),
        ({"metadata[a][b]": "c"}, "one string"),
        ({"metadata[a]": UploadFile(io.BytesIO())}, "one string"),
        ({"metadata": '{"a": 1}'}, "one string"),
        ({"metadata": '{"a": "b", "a": "c"}'}, "not repeat"),
        ({"metadata": '{"a": "b"}', "metadata[a]": "c"}, "not repeat"),
        ({"metadata": r'{"a": "\ud800"}'}, "valid Unicode"),
        ({"metadata": "a=b"}, "JSON object"),
        ({"metadata": '[["a", "b"]]'}, "JSON object"),
        ({"metadata": "[" * 100_000}, "JSON object"),
        ({"metadata": " " * 200_000}, "shorter"),
    ],
)
def test_bad_metadata_is_refused_by_its_rule(fields, rule):
    with pytest.raises(VLLMValidationError, match=rule):
        payloads.get_metadata(form(**fields))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("会议 1.mp3", "会议 1.mp3"),
        ("../../etc/talk.wav", "talk.wav"),
        (r"C:\Users\ada\talk.wav", "talk.wav"),
        ("a\r\nb\x1b\u202e\udc80.wav", "a  b   .wav"),
        ("n" * 9000 + ".wav", "n" * 238 + "…" + "n" * 12 + ".wav"),
        ("a/..", None),
        (None, None),
    ],
)
def test_a_files_name_is_one_short_line_with_no_path(name, shown):
    assert payloads.shown_filename(name) == shown


def test_a_key_compares_the_name_and_the_metadata_in_any_order(store):
    id = store.add(sent(store, "ada", form(metadata='{"a": "1", "b": "2"}'))).id
    same = {"metadata[b]": "2", "metadata[a]": "1"}
    assert store.add(sent(store, "ada", form(**same))).id == id
    assert store.add(sent(store, "bob", form(**same))).id != id
    for other in (form(), form(metadata='{"a": "1"}'), form(name="b.wav", **same)):
        assert status_of(store.add, sent(store, "ada", other)) == 422


@pytest.mark.parametrize("has_api_key", [True, False])
@pytest.mark.parametrize("fields", [{}, {"metadata[b]": "2", "metadata[a]": "1"}])
def test_a_key_that_version_1_stored_finds_its_job(store, has_api_key, fields):
    key = hmac.new(b"ada", b"key", "sha256") if has_api_key else hashlib.sha256(b"key")
    request = json.dumps({"prompt": "M", **fields, "file": "a.wav"}).encode()
    fingerprint = hashlib.sha256(request + b"audio").hexdigest()
    old = store.add(upload(key=IdempotencyKey(key.hexdigest(), None, fingerprint)))
    same, other = (form(audio, prompt="M", **fields) for audio in (b"audio", b"other"))

    if has_api_key:
        assert status_of(store.add, sent(store, "ada", other)) == 422
    assert store.add(sent(store, "eve", other)).id != old.id
    assert store.add(sent(store, "ada", same)).id == old.id
    assert store.add(sent(store, "bob", same)).id != old.id
    assert store.add(sent(store, "ada", same)).id == old.id
    with store.database.transaction() as db:
        assert f"'{key.hexdigest()}'" not in "".join(db.iterdump())


def test_two_stores_hash_one_api_key_differently(store, tmp_path):
    assert caller(store, "ada").hash != caller(open_store(tmp_path / "b"), "ada").hash


def test_a_url_is_in_nothing_that_is_stored_or_shown(store):
    request = TranscriptionForm(file_url="https://ada:hunter2@host.invalid/a.wav")
    key = IdempotencyKey.of("key", caller(store, "ada"), request)
    assert "hunter2" not in f"{payloads.dump_request(request)} {request} {key}"


@pytest.mark.parametrize("is_lost", [False, True])
def test_jobs_can_be_handed_over_to_a_new_key(store, monkeypatch, capsys, is_lost):
    mine, theirs = (store.add(sent(store, key, form())) for key in ("ada", "bob"))
    typed = iter([mine.id if is_lost else "ada", "eve"] * 2)
    monkeypatch.setattr(hand_over, "getpass", lambda prompt: next(typed))
    monkeypatch.setattr(sys, "argv", ["hand_over", str(store.database.folder)])
    hand_over.main()
    assert "new key: 1." in capsys.readouterr().out

    for key, jobs in (("ada", []), ("eve", [mine]), ("bob", [theirs])):
        assert store.page(ListQuery(), caller(store, key).hash).data == jobs
    assert store.add(sent(store, "eve", form())) == mine
    if not is_lost:
        with pytest.raises(SystemExit, match="no jobs"):
            hand_over.main()


def test_a_store_of_version_2_opens_whole(store):
    """A server wrote this store, and was killed. Never write it anew."""
    store.queue.sweep()
    owner = caller(store, "first-secret").hash
    completed, cancelled, running = store.page(ListQuery(order="asc"), owner).data
    assert (completed.filename, completed.metadata) == ("talk.wav", {"case": "Größe"})
    assert status_of(store.get, completed.id, caller(store, "bob").hash) == 404

    def text(job):
        content = store.read(job.id, owner, partial=True)
        query = ContentQuery(response_format="text")
        return payloads.write_answer(*content, query).body.decode()

    assert text(completed).endswith("Until next time.")
    assert cancelled.status == "cancelled"
    for job in (cancelled, running):
        assert text(job).startswith("Slow start") and text(job).endswith("the end]")

    claim = store.queue.claim(["m"])
    assert (claim.id, claim.request_id) == (running.id, "transcribe-third")
    assert payloads.load_request(claim.request, claim.audio).prompt == "M"
    again = form(
        claim.audio.read(), "slow.flac", prompt="M", background=True, model="m"
    )
    assert store.add(sent(store, "first-secret", again, "third")).id == running.id
