# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The plugin that shares the suite between workers."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skip_global_cleanup

CONFTEST = """
import pytest

def serve(name):
    print("\\nstart", name)
    yield
    print("\\nstop", name)

@pytest.fixture(scope="session")
def one_server():
    yield from serve("one")

@pytest.fixture(scope="session")
def two_server():
    yield from serve("two")
"""


def test_a_server_starts_once_and_stops_before_the_next_one(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    for file, server in zip("abc", ("one", "two", "one")):
        (tmp_path / f"test_{file}.py").write_text(f"def test({server}_server): pass")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qs", "-p", "pytest_suite"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    told = [x for x in done.stdout.splitlines() if x.startswith(("start", "stop"))]
    assert told == ["start one", "stop one", "start two", "stop two"]
