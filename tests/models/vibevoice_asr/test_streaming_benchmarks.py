# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The live benchmark runs, and does the work that it says. No time is judged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow_test


def run(tmp_path, *flags):
    module, output = "benchmarks.vibevoice_asr.live", tmp_path / "result"
    subprocess.run(
        [sys.executable, "-m", module, f"--output={output}", *flags],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "TORCHDYNAMO_DISABLE": "1"},
        check=True,
    )
    return json.loads(output.with_suffix(".json").read_text())["rows"]


def test_every_window_is_timed_and_sessions_share_encoder_passes(tmp_path):
    rows = run(tmp_path, "--small-encoders", "--sessions=4", "--windows=2")
    spread, together = rows
    assert spread["windows"] == 8 and spread["median delay s"] > 0
    assert together["windows / encoder pass"] > 1
