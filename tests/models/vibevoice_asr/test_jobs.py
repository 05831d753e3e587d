# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcription jobs on the real engine."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import openai
import pytest
import regex as re
from openai.pagination import SyncCursorPage

from .audio import RATE, encode, sound
from .scripted import SCRIPTS
from .server import CPU_ENV, SMALL, serve
from .web import serve_files

FLAGS = (*SMALL, "--dtype=float32", "--served-model-name=m", "--max-num-seqs=4")
ROUTE = "/v1/audio/transcriptions"
KEY, OTHER_KEY, LISTING_KEY = "first-secret", "second-secret", "third-secret"
CLIP = encode(sound(3 * RATE))
MINUTE = encode(sound(60 * RATE))
# The model answers this at such length that a job is still running when it is wanted.
SLOW = {"file": encode(sound(600 * RATE)), "prompt": SCRIPTS["never ending"][0]}


ROUTES_OF_A_JOB = (
    ("GET", ""),
    ("GET", "/content"),
    ("GET", "/content?partial=true"),
    ("POST", "/cancel"),
    ("DELETE", ""),
)


class Listed(openai.BaseModel):
    id: str


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Api(httpx.Client):
    def __init__(self, server):
        headers = {"Authorization": f"Bearer {KEY}"}
        super().__init__(base_url=server.url + ROUTE, headers=headers, timeout=120)
        self.url = server.url + ROUTE

    def upload(self, file=CLIP, headers=None, **fields):
        data = {"prompt": SCRIPTS["meeting"][0], "background": True} | fields
        files = {"file": ("talk.wav", file)}
        return self.post(self.url, data=data, files=files, headers=headers)

    def submit(self, **fields):
        response = self.upload(**fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def wait_for(self, id, status):
        wait_until(lambda: self.get(id).json()["status"] == status)
        return self.get(id).json()


def serve_jobs(checkpoint, folder, *flags, **env):
    env["VLLM_TRANSCRIPTION_STORE"] = str(folder)
    keys = ("--api-key", KEY, OTHER_KEY, LISTING_KEY)
    return serve(checkpoint, *FLAGS, *flags, *keys, env=env)


def running(server):
    return sum(server.metric(f"vllm:num_requests_{x}") for x in ("running", "waiting"))


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def jobs_server(scripted_checkpoint, store):
    size = {"VLLM_TRANSCRIPTION_STORE_GB": "0.3"}
    with serve_jobs(scripted_checkpoint, store, **size) as server:
        yield server


@pytest.fixture
def api(jobs_server):
    with Api(jobs_server) as api:
        yield api


def test_one_job_gives_every_answer_that_a_request_can(api, jobs_server, store):
    asked = {"include[]": "logprobs", "language": "en"}
    job = api.wait_for(api.submit(**asked), "completed")
    assert (job["duration"], job["seconds_done"], job["error"]) == (3, 3, None)
    assert job["expires_at"] - job["created_at"] == pytest.approx(30 * 86400, abs=200)
    assert os.listdir(store / job["id"]) == ["transcript.json"]

    words = {"timestamp_granularities[]": ["word", "segment"]}
    queries = [
        {},
        {"response_format": "text", "speaker_labels": True},
        {"response_format": "diarized_json"},
        {"response_format": "diarized_json", **words},
        {"response_format": "verbose_json", **words},
        {"response_format": "srt"},
        {"response_format": "srt", "max_line_width": 0},
        {"response_format": "vtt", "max_line_width": 12, "max_line_count": 1},
    ]
    steps = jobs_server.metric("vllm:generation_tokens_total")
    answers = [api.get(f"{job['id']}/content", params=query) for query in queries]
    assert jobs_server.metric("vllm:generation_tokens_total") == steps
    for query, answer in zip(queries, answers):
        direct = api.upload(background=False, **asked, **query)
        assert answer.headers["content-type"] == direct.headers["content-type"]
        if "json" in direct.headers["content-type"]:
            assert rounded(answer) == rounded(direct)
        else:
            assert answer.text == direct.text


def rounded(response):
    return response.json(parse_float=lambda text: round(float(text), 3))


def test_the_request_says_what_content_gives_by_default(api):
    fields = {"response_format": "srt", "speaker_labels": False}
    id = api.wait_for(api.submit(colour="red", **fields), "completed")["id"]
    assert api.get(f"{id}/content").text == api.upload(background=False, **fields).text
    answer = api.get(f"{id}/content?response_format=json&max_line_count=1").json()
    unused = [warning["message"].split(": ")[1] for warning in answer["warnings"]]
    assert unused == ["colour.", "max_line_count."]
    for query in ("response_format=pdf", "max_line_width=2", "format=srt"):
        assert api.get(f"{id}/content?{query}").status_code == 400


def test_what_was_left_out_is_told(api):
    job = api.wait_for(api.submit(prompt=SCRIPTS["endless loop"][0]), "completed")
    answer = api.get(f"{job['id']}/content?response_format=srt")
    assert answer.headers["x-finish-reason"] == "repetition"
    assert answer.headers["x-transcription-warnings"] == "no_voice_model, loop"
    assert "\n[Not transcribed 00:00:00 to " in answer.text


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"file": b"Not audio."}, 400, "not an audio or video file"),
        ({"file": b""}, 400, "empty"),
        ({"stream": True}, 400, "cannot stream"),
        ({"start": 4}, 400, "start is 4 s"),
        ({"max_line_width": 2}, 400, "max_line_width"),
        ({"prompt": "<|im_end|>"}, 400, "control token"),
        ({"metadata[a]": "b" * 513}, 400, "metadata must have values of at most"),
        ({"model": "other"}, 404, "does not exist"),
        (
            {
                "known_speaker_names[]": "Ada",
                "known_speaker_references[]": "data:audio/wav;base64,AAAA",
            },
            400,
            "Ada",
        ),
    ],
)
def test_what_is_wrong_is_refused_at_once(api, store, fields, status, cause):
    before = set(store.iterdir())
    response = api.upload(**fields)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert set(store.iterdir()) == before


def test_a_fault_that_shows_later_fails_the_job(api, store):
    samples = sound(3 * RATE)
    samples[RATE] = float("nan")
    job = api.wait_for(api.submit(file=encode(samples, subtype="FLOAT")), "failed")
    assert "not finite" in job["error"]["message"]
    assert "not finite" in api.get(f"{job['id']}/content").text
    assert api.post(f"{job['id']}/cancel").status_code == 409
    wait_until(lambda: not os.listdir(store / job["id"]))


def test_the_same_key_gives_the_same_job(api):
    headers = {"Idempotency-Key": "meeting 1"}
    id = api.submit(headers=headers, model="whisper-1")
    api.wait_for(id, "completed")
    assert api.submit(headers=headers, model="whisper-1") == id
    assert api.upload(MINUTE, headers, model="whisper-1").status_code == 422
    assert api.upload(CLIP, headers, hotwords="other").status_code == 422
    assert api.delete(id).json()["deleted"]
    assert api.submit(headers=headers) != id


def test_a_key_belongs_to_its_api_key(api, store):
    mine = {"Idempotency-Key": "meeting 2"}
    theirs = mine | {"Authorization": f"Bearer {OTHER_KEY}"}
    ids = [api.submit(headers=headers) for headers in (mine, theirs, mine, theirs)]
    assert ids[0] == ids[2] != ids[1] == ids[3]
    for id, headers in zip(ids, (mine, theirs)):
        assert api.delete(id, headers=headers).status_code == 200
    for path in store.glob("jobs.sqlite*"):
        assert b"secret" not in path.read_bytes()


def test_jobs_leave_room_and_stopping_them_frees_the_engine(api, jobs_server, store):
    ids = [api.submit(**SLOW) for _ in range(5)]
    wait_until(lambda: jobs_server.metric("vllm:transcription_jobs_queued") == 2)
    wait_until(lambda: running(jobs_server) == 2)
    assert jobs_server.metric("vllm:transcription_jobs_seconds_left") > 2900
    assert api.get(f"{ids[0]}/content").status_code == 409
    assert api.upload(background=False).json()["text"].endswith("Until next time.")
    assert api.get(ids[-1]).json()["status"] == "queued"

    for id in ids[2:]:
        assert api.post(f"{id}/cancel").json()["status"] == "cancelled"
        assert set(os.listdir(store / id)) <= {"progress.jsonl"}
    for id in ids[:2]:
        assert api.delete(id).status_code == 200
        assert api.get(id).status_code == 404
        assert not (store / id).exists()
    wait_until(lambda: not running(jobs_server))
    api.wait_for(api.submit(), "completed")


def test_every_route_needs_the_key(api, jobs_server):
    url = f"{api.url}/{api.submit()}"
    for method, path in ROUTES_OF_A_JOB:
        assert httpx.request(method, url + path).status_code == 401
    assert httpx.get(api.url).status_code == 401


def test_to_another_key_a_job_is_as_unknown_as_any(api):
    id = api.wait_for(api.submit(), "completed")["id"]
    headers = {"Authorization": f"Bearer {OTHER_KEY}"}
    for method, path in ROUTES_OF_A_JOB:
        theirs, unknown = (
            api.request(method, name + path, headers=headers)
            for name in (id, "job_" + "0" * 32)
        )
        assert (theirs.status_code, theirs.text) == (404, unknown.text)
    assert id not in api.get(api.url, headers=headers).text
    assert api.get(f"{id}/content").status_code == 200


def test_openais_client_sends_metadata_and_pages_through_its_jobs(api, jobs_server):
    client = openai.OpenAI(base_url=f"{jobs_server.url}/v1", api_key=LISTING_KEY)
    sent = [{"n": str(n), "Größe [m]": "好\n", "empty": ""} for n in range(5)]
    for metadata in sent:
        client.audio.transcriptions.create(
            model="m",
            file=("calls/Besprechung ü.wav", CLIP),
            prompt=SCRIPTS["meeting"][0],
            extra_body={"background": True, "metadata": metadata},
        )
        api.submit()

    def jobs(**params):
        return client.get_api_list(
            "/audio/transcriptions",
            page=SyncCursorPage[Listed],
            model=Listed,
            options={"params": {"limit": 2, **params}},
        )

    assert [job.metadata for job in jobs(order="asc")] == sent
    seen = []
    for job in jobs():
        seen.append((job.filename, job.metadata))
        client.delete(f"/audio/transcriptions/{job.id}", cast_to=object)
    assert seen == [("Besprechung ü.wav", metadata) for metadata in reversed(sent)]
    assert client.get("/audio/transcriptions", cast_to=object) == {
        "object": "list",
        "data": [],
        "first_id": None,
        "last_id": None,
        "has_more": False,
    }
    for query in ("limit=0", "limit=101", "order=up", "after=yesterday", "before=a"):
        assert api.get(f"{api.url}?{query}").status_code == 400


def test_metadata_is_kept_by_a_job_and_warned_of_without_one(api):
    job = api.wait_for(api.submit(metadata='{"case": "7"}'), "completed")
    assert (job["filename"], job["metadata"]) == ("talk.wav", {"case": "7"})
    assert "metadata" not in api.get(f"{job['id']}/content").text
    answer = api.upload(background=False, metadata='{"case": "7"}').json()
    assert "Only a job keeps metadata" in answer["warnings"][-1]["message"]


def test_the_log_and_the_metrics_follow_a_job(api, jobs_server):
    def counts():
        names = (f"vllm:transcription_job_{x}_seconds_count" for x in ("wait", "run"))
        return [jobs_server.metric(name) for name in names]

    # No earlier job may still count.
    for job in api.get(api.url, params={"limit": 100}).json()["data"]:
        if job["status"] in ("queued", "in_progress"):
            api.wait_for(job["id"], "completed")
    before = counts()
    id = api.wait_for(api.submit(headers={"X-Request-Id": "mine"}), "completed")["id"]
    assert counts() == [count + 1 for count in before]
    api.delete(id)
    for line in (
        f"Job {id} is accepted: request=transcribe-mine",
        f"Job {id} runs: request=transcribe-mine",
        f"Transcription transcribe-{id}: outcome=stop",
        f"Job {id} has ended: status=completed",
        f"Job {id} is deleted",
    ):
        wait_until(lambda line=line: line in jobs_server.log)


def test_what_is_done_can_be_read_while_a_job_runs_and_after_it_is_cancelled(api):
    id = api.submit(**SLOW, **{"include[]": "logprobs"})

    def partial(**query):
        return api.get(f"{id}/content", params={"partial": True, **query})

    wait_until(lambda: "Slow start" in partial().text)
    assert "partial=true" in api.get(f"{id}/content").json()["error"]["message"]
    for status in ("in_progress", "cancelled"):
        assert api.get(id).json()["status"] == status
        for format in ("json", "text", "srt", "vtt", "verbose_json", "diarized_json"):
            answer = partial(response_format=format)
            assert answer.headers["x-finish-reason"] == "length"
            assert "partial" in answer.headers["x-transcription-warnings"]
            assert re.search(
                r"(?s)Slow start.*transcribed \S+ to the end]", answer.text
            )
        answer = partial().json()
        assert status in answer["warnings"][-1]["message"]
        assert "".join(t["token"] for t in answer["logprobs"]) == answer["text"]
        api.post(f"{id}/cancel")

    id = api.wait_for(api.submit(), "completed")["id"]
    assert partial().text == api.get(f"{id}/content").text


def test_a_job_by_url_can_be_sent_again_and_keeps_no_secret(api, jobs_server, store):
    def send(url, **fields):
        data = {"file_url": url, "prompt": SCRIPTS["meeting"][0], "background": True}
        return api.post(api.url, data=data | fields, headers={"Idempotency-Key": "url"})

    files = {"/a%20call.wav": CLIP, "/b/a%20call.wav": MINUTE}
    with serve_files(files) as web:
        root = web.url.replace("//", "//ada:hunter2@")
        url = f"{root}/a%20call.wav?signature=hunter2"
        job = send(url).json()
        assert job["filename"] == "a call.wav"
        # It was signed anew.
        assert send(f"{url}b").json()["id"] == job["id"]
        assert send(f"{root}/b/a%20call.wav").status_code == 422
        assert send(url, metadata='{"a": "b"}').status_code == 422
        # It has expired.
        files.clear()
        assert send(url).json()["id"] == job["id"]
    api.wait_for(job["id"], "completed")
    assert api.get(f"{job['id']}/content").json()["text"].endswith("Until next time.")
    for path in store.glob("jobs.sqlite*"):
        assert b"hunter2" not in path.read_bytes()
    assert "hunter2" not in jobs_server.log


def command(server, folder):
    vllm = Path(sys.executable).with_name("vllm")
    flags = ["--url", server.url, "--api-key", KEY, "--prompt", SCRIPTS["meeting"][0]]
    return subprocess.Popen(
        [vllm, "transcribe", "in", "-o", "out", *flags],
        cwd=folder,
        env={**os.environ, **CPU_ENV},
    )


def test_the_command_uses_jobs_and_finds_them_again(api, jobs_server, store, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/talk.wav").write_bytes(CLIP)
    # The store has no room for this one.
    with (tmp_path / "in/large.wav").open("wb") as file:
        file.write(CLIP)
        file.truncate(310_000_000)
    blocking = [api.submit(**SLOW) for _ in range(3)]
    before = set(store.iterdir())
    with command(jobs_server, tmp_path) as first:
        wait_until((tmp_path / "out/large.txt").exists)
        wait_until(lambda: jobs_server.metric("vllm:transcription_jobs_queued") == 1)
        first.kill()
    (job,) = set(store.iterdir()) - before
    for id in blocking:
        api.delete(id)
    api.wait_for(job.name, "completed")

    windows = jobs_server.metric("vllm:transcription_windows_total")
    assert command(jobs_server, tmp_path).wait() == 0
    assert "Speaker 1: Until next time." in (tmp_path / "out/talk.txt").read_text()
    assert jobs_server.metric("vllm:transcription_windows_total") == windows
    assert not job.exists()


@pytest.mark.slow_test
def test_jobs_outlive_their_servers_and_run_once(scripted_checkpoint, tmp_path):
    def start(*flags):
        server = servers.enter_context(
            serve_jobs(scripted_checkpoint, tmp_path, *flags)
        )
        return server, servers.enter_context(Api(server))

    with ExitStack() as servers:
        server, api = start()
        slow = [api.submit(**SLOW) for _ in range(2)]
        ids = [api.submit(file=MINUTE, window_seconds=5) for _ in range(8)]
        api.wait_for(ids[0], "in_progress")
        os.killpg(server.process.pid, signal.SIGKILL)

        server, api = start()
        api.wait_for(ids[0], "in_progress")
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log
        with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as db:
            assert db.execute("SELECT max(deaths) FROM job").fetchone() == (1,)

        server, api = start("--api-server-count=2")
        for id in slow:
            api.post(f"{id}/cancel")
        for id in ids:
            api.wait_for(id, "completed")
        assert server.log.count("outcome=stop") == len(ids)
        assert len({api.get(f"{id}/content").text for id in ids}) == 1


@pytest.mark.slow_test
def test_a_server_without_keys_lists_nothing_and_opens_no_owned_job(
    api, scripted_checkpoint, store
):
    id = api.submit(**SLOW)
    env = {"VLLM_TRANSCRIPTION_STORE": str(store)}
    wait_until(lambda: "Slow start" in api.get(f"{id}/content?partial=true").text)
    with serve(scripted_checkpoint, *FLAGS, env=env) as server, Api(server) as open_api:
        assert open_api.get(open_api.url).status_code == 403
        assert httpx.get(f"{open_api.url}/{id}").status_code == 404
        assert "Slow start" in open_api.get(f"{id}/content?partial=true").text
        assert open_api.delete(id).status_code == 200

        id = open_api.wait_for(open_api.submit(), "completed")["id"]
        assert httpx.get(f"{open_api.url}/{id}").status_code == 200
    assert api.get(id, headers={"Authorization": f"Bearer {OTHER_KEY}"}).is_success
    assert id not in api.get(api.url).text
