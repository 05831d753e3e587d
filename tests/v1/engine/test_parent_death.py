# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An engine's process ends with the process that started it."""

import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.skip_global_cleanup

PARENT = """
import multiprocessing, os, time
from vllm.v1.engine.parent import exit_with_parent

def engine():
    exit_with_parent()
    print("pid", os.getpid(), flush=True)
    time.sleep(600)

multiprocessing.get_context("fork").Process(target=engine).start()
time.sleep(600)
"""


def test_a_killed_parent_leaves_no_engine():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True
    ) as parent:
        line = next(line for line in parent.stdout if line.startswith("pid "))
        engine = psutil.Process(int(line.split()[1]))
        assert engine.status() != psutil.STATUS_ZOMBIE
        parent.kill()
    _, alive = psutil.wait_procs([engine], timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
