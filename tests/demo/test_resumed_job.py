# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A job on the miniature, whose server is killed and then stopped."""

import os
import shutil
import signal
from contextlib import ExitStack

import numpy as np
import pytest

from demo import meeting

from ..models.vibevoice_asr.test_jobs import Api, serve_jobs, wait_until

pytestmark = [
    pytest.mark.slow_test,
    pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng"),
]

SECONDS = 240
# Few windows run at a time, so that the job can be stopped part of the way.
FLAGS = ["--max-num-seqs=2"]
AUDIO_SECONDS = "vllm:transcription_audio_seconds_total"


def test_a_job_goes_on_from_its_last_segments(miniature, tmp_path):
    talk = meeting.make_meeting(np.random.default_rng(1), SECONDS)
    fields = {"file": talk.audio, "prompt": "", "response_format": "diarized_json"}
    fields["include[]"] = "logprobs"

    def start():
        server = servers.enter_context(serve_jobs(miniature, tmp_path, *FLAGS))
        return server, servers.enter_context(Api(server))

    def wait_past(seconds):
        wait_until(lambda: api.get(id).json()["seconds_done"] > seconds)
        job = api.get(id).json()
        assert job["status"] == "in_progress"
        return job["seconds_done"]

    with ExitStack() as servers:
        server, api = start()
        id = api.submit(**fields)
        # This one waits for room as each server stops, and so runs in one go.
        other = api.submit(**fields)
        done = wait_past(SECONDS / 5)
        os.killpg(server.process.pid, signal.SIGKILL)

        server, api = start()
        assert api.get(id).json()["seconds_done"] >= done
        done = wait_past(done + SECONDS / 10)
        server.process.terminate()
        assert server.process.wait(120) == 0
        assert "outcome=abort" in server.log
        assert "outcome=error" not in server.log and "Traceback" not in server.log

        server, api = start()
        duration = api.wait_for(id, "completed")["duration"]
        api.wait_for(other, "completed")
        assert server.metric(AUDIO_SECONDS) < 2 * duration - done + 1
        resumed, whole = (api.get(f"{x}/content").json() for x in (id, other))

    def turns(answer):
        return [
            (s["speaker"], w) for s in answer["segments"] for w in s["text"].split()
        ]

    assert (resumed["finish_reason"], resumed["warnings"]) == ("stop", [])
    assert "".join(t["token"] for t in resumed["logprobs"]) == resumed["text"]
    assert turns(resumed) == turns(whole)
    assert os.listdir(tmp_path / id) == ["transcript.json"]
