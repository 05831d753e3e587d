# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import regex as re

from demo import accuracy

COMMAND = [sys.executable, "-m", "demo"]


def descendants_while(process, condition):
    seen = set()
    while process.poll() is None and condition(seen):
        seen.update(process.children(recursive=True))
        time.sleep(0.1)
    return seen


def assert_all_stop(processes):
    _, alive = psutil.wait_procs(processes, timeout=5)
    assert processes and all(p.status() == psutil.STATUS_ZOMBIE for p in alive)


@pytest.mark.slow_test
@pytest.mark.parametrize("module", ["demo", "demo.live"])
def test_prints_who_said_what_and_when_and_stops_the_server(module):
    env = {**os.environ, "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", module]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    demo = psutil.Popen(command, text=True, env=env, **pipes)
    assert_all_stop(descendants_while(demo, lambda seen: True))
    output = demo.stdout.read()
    assert demo.wait() == 0
    progress = re.compile(r"Starting the engine|[\d:]+ of [\d:]+ of audio|Files: ")
    assert [line for line in demo.stderr if not progress.match(line)] == []
    assert "says nothing about the real model's accuracy" in output
    (sample,) = accuracy.load_clips(accuracy.HELD_OUT.with_name("sample.json")).values()
    assert re.findall(r"\[00:00:0\d\] Speaker (\d): (.*)", output) == [
        (str(segment.speaker), segment.text) for segment in sample.segments
    ]


def test_ctrl_c_stops_the_server():
    demo = psutil.Popen([sys.executable, "-m", "demo.live"])
    started = descendants_while(demo, lambda seen: not seen)
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 130
    assert_all_stop(started)


def test_missing_file_is_named_before_anything_starts():
    result = subprocess.run(
        [*COMMAND, "--audio=no.wav"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "no.wav is not a file" in result.stderr
