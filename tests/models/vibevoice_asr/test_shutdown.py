# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What clients see when the server gets SIGTERM, and what a batch keeps."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from .audio import RATE, encode, sound, user
from .scripted import SCRIPTS
from .server import CPU_ENV, SMALL, serve

pytestmark = pytest.mark.slow_test

FLAGS = (*SMALL, "--dtype=float32", "--served-model-name=m")
AUDIO = sound(2 * RATE)
ENDLESS_CHAT = {"messages": [user(AUDIO)], "ignore_eos": True}
MESSAGE = "The server is shutting down."


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def num_engine_requests(server):
    return sum(server.metric(f"vllm:num_requests_{x}") for x in ("running", "waiting"))


def post(server, route, **content):
    return httpx.post(f"{server.url}/v1/{route}", timeout=120, **content)


def test_clients_of_several_api_servers_are_told(scripted_checkpoint):
    with (
        ThreadPoolExecutor(2) as pool,
        serve(scripted_checkpoint, *FLAGS, "--api-server-count=2") as server,
    ):
        futures = [
            pool.submit(post, server, "chat/completions", json=ENDLESS_CHAT | fields)
            for fields in ({}, {"stream": True})
        ]
        wait_until(lambda: num_engine_requests(server) == 2)

        server.process.terminate()

        for future, status in zip(futures, (503, 200)):
            assert future.result().status_code == status
            assert MESSAGE in future.result().text[-500:]
        assert server.process.wait(120) == 0


def test_every_open_request_is_told(scripted_checkpoint):
    upload = {"file": ("talk.wav", encode(AUDIO))}
    response = {"input": [user(AUDIO)], "stream": True}
    requests = [
        ("chat/completions", 200, {"json": ENDLESS_CHAT | {"stream": True}}),
        ("chat/completions", 503, {"json": ENDLESS_CHAT}),
        ("responses", 200, {"json": response}),
        ("responses", 200, {"json": response | {"background": True}}),
        ("audio/transcriptions", 200, {"files": upload, "data": {"stream": "true"}}),
        ("audio/transcriptions", 503, {"files": upload}),
    ]
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with (
        ThreadPoolExecutor(len(requests)) as pool,
        serve(scripted_checkpoint, *FLAGS, "--max-num-seqs=1", env=env) as server,
    ):
        # The first request never ends, and the others wait behind it.
        futures = []
        for route, _, content in requests:
            futures.append(pool.submit(post, server, route, **content))
            wait_until(lambda: num_engine_requests(server) == len(futures))

        server.process.terminate()

        for future, (route, status, _) in zip(futures, requests):
            reply = future.result()
            assert (route, reply.status_code) == (route, status)
            assert MESSAGE in reply.text[-500:]
        assert server.process.wait(120) == 0


def test_accepted_requests_get_the_timeout(scripted_checkpoint):
    draining, uploading = threading.Event(), threading.Event()
    # After a loop, the transcription takes a further engine request.
    form = httpx.Request(
        "POST",
        "/",
        files={"file": ("talk.wav", encode(AUDIO))},
        data={"prompt": SCRIPTS["word loop"][0]},
    )

    def upload_slowly():
        body = form.read()
        yield body[:1000]
        uploading.set()
        draining.wait(120)
        yield body[1000:]

    with (
        ThreadPoolExecutor(2) as pool,
        serve(scripted_checkpoint, *FLAGS, "--shutdown-timeout=30") as server,
    ):
        headers = {"Content-Type": form.headers["Content-Type"]}
        transcription = pool.submit(
            post,
            server,
            "audio/transcriptions",
            content=upload_slowly(),
            headers=headers,
        )
        assert uploading.wait(120)
        endless = pool.submit(post, server, "chat/completions", json=ENDLESS_CHAT)
        wait_until(lambda: num_engine_requests(server) == 1)

        server.process.terminate()
        wait_until(lambda: not server.is_healthy())
        draining.set()

        refused = post(server, "chat/completions", json=ENDLESS_CHAT)
        assert transcription.result().json()["text"].endswith("end.")
        for reply in (refused, endless.result()):
            assert reply.status_code == 503
            assert MESSAGE in reply.json()["error"]["message"]
        assert server.process.wait(120) == 0


def test_a_stopped_batch_keeps_its_lines_and_resumes(scripted_checkpoint, tmp_path):
    def write_batch(slow_tokens):
        with (tmp_path / "in").open("w") as file:
            for id, tokens in (("a", 1), ("slow", slow_tokens), ("b", 1), ("c", 9)):
                body = ENDLESS_CHAT | {"max_tokens": tokens}
                line = {"custom_id": id, "method": "POST", "body": body}
                print(json.dumps(line | {"url": "/v1/chat/completions"}), file=file)

    def answers():
        lines = output.read_text().splitlines() if output.exists() else []
        return {line["custom_id"]: line for line in map(json.loads, lines)}

    output, log = tmp_path / "out", tmp_path / "log"
    command = [Path(sys.executable).with_name("vllm"), "run-batch", *FLAGS]
    command += ["--model", scripted_checkpoint, "-i", tmp_path / "in", "-o", output]
    command += ["--max-inflight=2", "--enable-log-requests"]
    env = {**os.environ, **CPU_ENV}
    write_batch(60_000)
    with log.open("w") as file:
        process = psutil.Popen(command, env=env, stdout=file)
    # With two at once, the last line starts only when the third has finished.
    wait_until(lambda: "max_tokens=9," in log.read_text())
    children = process.children()
    process.terminate()
    assert process.wait(120) == 143
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    kept = answers()
    assert {"a", "b"} <= kept.keys() and "slow" not in kept

    write_batch(1)
    subprocess.run([*command, "--resume"], env=env, check=True)
    assert list(answers()) == ["a", "slow", "b", "c"]
    assert kept.items() <= answers().items()
