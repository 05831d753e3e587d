# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The live benchmarks run, and do the work that they say. No time is judged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from benchmarks.vibevoice_asr import live_model

from .audio import RATE, sound

pytestmark = pytest.mark.slow_test


def run(name, tmp_path, *flags):
    module, output = f"benchmarks.vibevoice_asr.{name}", tmp_path / "result"
    subprocess.run(
        [sys.executable, "-m", module, f"--output={output}", *flags],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "TORCHDYNAMO_DISABLE": "1"},
        check=True,
    )
    return json.loads(output.with_suffix(".json").read_text())["rows"]


def test_every_window_is_timed_and_sessions_share_encoder_passes(tmp_path):
    rows = run("live", tmp_path, "--small-encoders", "--sessions=4", "--windows=2")
    spread, together = rows
    assert spread["windows"] == 8 and spread["median delay s"] > 0
    assert together["windows / encoder pass"] > 1


def test_both_ways_have_the_same_context_and_encode_one_window(tmp_path):
    rows = run("live_history", tmp_path, "--small-encoders", "--minutes=1")
    ours, peer = rows
    # A minute has 20 windows, each of 26 frames, 3 markers and 10 words.
    assert 20 * 39 < ours["tokens"] == peer["tokens"] < 22 * 39
    for row in rows:
        assert row["samples"]["windows encoded"] == [1] * 10
        assert 0 < row["ms outside the model"] < row["ms a window"]


def test_each_period_of_a_long_session_is_transcribed_whole(tmp_path):
    model = live_model.save(tmp_path / "model", small_encoders=True)
    soundfile.write(tmp_path / "a.wav", sound(7 * RATE), RATE)
    flags = [f"--model={model}", f"--audio={tmp_path}/a.wav", "--minutes=0.25"]
    rows = run("live_hour", tmp_path, *flags, "--periods=2")
    # 15 s are six windows.
    assert [(row["words"], row["warnings"]) for row in rows] == [(60, 0)] * 2
