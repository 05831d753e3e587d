# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which files `vllm transcribe` takes, where it writes, and what it says meanwhile."""

import asyncio
import shutil
from contextlib import aclosing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from vllm.entrypoints.speech_to_text.command import progress
from vllm.entrypoints.speech_to_text.command.inputs import find_inputs, read_list
from vllm.entrypoints.speech_to_text.segments.pipeline.bounded import as_finished

from .stand_in import VERSION_1

pytestmark = pytest.mark.skip_global_cleanup


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("Some text.")


def stems(given, output_dir=None):
    return {file.path.name: file.stem for file in find_inputs(given, output_dir).files}


def test_only_what_is_plainly_no_recording_is_passed_over(tmp_path):
    others = (
        "notes.txt a.jpg b.docx .DS_Store ._a.mp3 .git/a.wav list.m3u README a.json"
    )
    make(tmp_path, "a/broken.MP3", "b.m4a", *others.split())
    soundfile.write(tmp_path / "voice memo", np.zeros(800), 8000, format="WAV")
    assert stems([tmp_path]) == {
        "broken.MP3": "a/broken",
        "b.m4a": "b",
        "voice memo": "voice memo",
    }


def test_two_inputs_never_share_an_output(tmp_path):
    make(tmp_path, "t.mp4", "t.wav", "t.mp4.wav", "v1.2.wav")
    assert stems([tmp_path, tmp_path / "t.wav"]) == {
        "t.mp4": "t.mp4",
        "t.wav": "t.wav",
        "t.mp4.wav": "t.mp4.wav",
        "v1.2.wav": "v1.2",
    }
    make(tmp_path, "a/x.wav", "b/x.mp3")
    assert stems([tmp_path / "a", tmp_path / "b/x.mp3"]) == {
        "x.wav": "a/x",
        "x.mp3": "b/x",
    }


def test_outputs_of_an_earlier_run_are_no_inputs(tmp_path):
    make(tmp_path, "a.wav", "out/a.srt")
    for name in ("a.json", "out/a.json", "alone.json"):
        shutil.copy(VERSION_1, tmp_path / name)
    assert stems([tmp_path], tmp_path / "out") == {"a.wav": "a", "alone.json": "alone"}


def test_a_list_as_windows_saves_it(tmp_path):
    (tmp_path / "list").write_text(
        '"a b.wav"\n\nzoë.mp3 \n', "utf-8-sig", newline="\r\n"
    )
    assert read_list(str(tmp_path / "list")) == [Path("a b.wav"), Path("zoë.mp3")]


def test_progress_estimates_unopened_files_by_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    make(tmp_path, "a", "b", "c")
    now = 0
    shown = progress.Progress(tmp_path.iterdir(), start=60, end=3660)
    now = 10
    shown.update(tmp_path / "a", 1860, 7200)
    assert (
        shown.describe()
        == "0:30:00 of about 3:00:00 of audio, 0 of 3 files, 0:00:50 left"
    )


@pytest.mark.asyncio
async def test_inputs_are_taken_only_as_others_finish():
    taken = []

    async def work(number):
        await asyncio.sleep(600 if number == 0 else 0)
        return number

    inputs = (taken.append(number) or number for number in range(10**9))
    async with aclosing(as_finished(work, inputs, 2)) as results:
        assert [await anext(results) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert taken == [0, 1, 2, 3, 4, 5]


def test_a_files_name_cannot_steer_the_terminal(capsys):
    progress.Report().fail("a\x1b[2J\nb.wav", "It is empty.")
    assert capsys.readouterr().err == "a\\x1b[2J\\nb.wav: failed: It is empty.\n"
