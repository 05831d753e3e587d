# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm transcribe`, as a user runs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import regex as re
import soundfile

from demo import accuracy, meeting

from ..models.vibevoice_asr.server import CPU_ENV, SMALL
from .realtime import SAMPLE, SAMPLE_PATH, TURNS
from .test_demo import assert_all_stop

COMMAND = [Path(sys.executable).with_name("vllm"), "transcribe"]
OPTIONS = {"text": True, "stderr": subprocess.PIPE, "env": {**os.environ, **CPU_ENV}}


def transcribe(folder, *flags):
    return subprocess.run(
        [*COMMAND, *flags], cwd=folder, stdout=subprocess.PIPE, **OPTIONS
    )


def files(folder):
    return {
        str(p.relative_to(folder)): p.read_text()
        for p in folder.rglob("*")
        if p.is_file() and ".vllm-transcribe" not in p.parts
    }


def turns(text):
    return re.findall(r"^\[00:00:\d\d\] (?:Speaker )?(\w+): (.*)", text, re.M)


def test_a_folder_on_a_server_and_then_only_what_is_missing(server, tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    for name in ("a/talk.wav", "a/talk.mp4", "Zoë 1.wav"):
        shutil.copy(SAMPLE_PATH, tmp_path / "in" / name)
    for name in ("notes.txt", ".DS_Store", "broken.mp3"):
        (tmp_path / "in" / name).write_text("Not a recording.")
    flags = ["in", "-o", "out", "--formats", "txt", "srt", "json", "--url", server.url]
    count = "vllm:transcription_windows_total"
    before = server.metric(count)

    first = transcribe(tmp_path, *flags)
    assert (first.returncode, first.stdout) == (1, "")
    assert "in/broken.mp3: failed: The file is not an audio" in first.stderr
    assert re.search(r"3 transcribed .* 1 failed, 2 passed over", first.stderr)
    written = files(tmp_path / "out")
    stems = ("a/talk.wav", "a/talk.mp4", "Zoë 1")
    assert written.keys() == {f"{s}.{e}" for s in stems for e in ("txt", "srt", "json")}
    assert turns(written["Zoë 1.txt"]) == TURNS
    assert server.metric(count) == before + 3

    (tmp_path / "in/broken.mp3").unlink()
    (tmp_path / "out/a/talk.wav.srt").write_text("Edited.")
    (tmp_path / "out/Zoë 1.srt").unlink()
    assert transcribe(tmp_path, *flags).returncode == 0
    assert files(tmp_path / "out") == written | {"a/talk.wav.srt": "Edited."}
    assert server.metric(count) == before + 3

    answer = meeting.transcribe(server.client, SAMPLE, timestamp_granularities=["word"])
    saved = json.loads(written["Zoë 1.json"])
    assert saved.pop("recording")["path"] == "../in/Zoë 1.wav"
    assert saved == answer


def test_names_carry_over_to_a_recording_in_which_others_speak_first(server, tmp_path):
    audio, rate = soundfile.read(accuracy.HELD_OUT / "turns-5-long.flac")
    soundfile.write(tmp_path / "week1.wav", audio, rate)
    soundfile.write(tmp_path / "week2.wav", audio[round(3.2 * rate) : 11 * rate], rate)
    url = ["--url", server.url]
    naming = ["-o", "named", "--formats=json", "--rename", "0=Ada"]
    assert transcribe(tmp_path, "week1.wav", *naming, *url).returncode == 0
    second = transcribe(tmp_path, "week2.wav", "--speakers-from=named", *url)
    assert [speaker for speaker, _ in turns(second.stdout)] == ["0", "Ada"]


@pytest.mark.slow_test
@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["."], 2, "need --output-dir"),
        (["a.wav", "--start=5", "--end=2"], 2, "end must be after start"),
        (["a.wav", "--url=http://127.0.0.1:1", "--dtype=half"], 2, "server: --dtype"),
        (["a.wav", "--formatts=srt"], 2, "unrecognized arguments: --formatts"),
        (["a.json", "-o", ".", "--formats=json", "--overwrite"], 1, "replace an input"),
        (["gone.wav"], 1, "gone.wav: failed: No such file"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(tmp_path, flags, status, cause):
    for name in ("a.wav", "a.json"):
        (tmp_path / name).write_text("Kept.")
    result = transcribe(tmp_path, *flags)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert set(files(tmp_path).values()) == {"Kept."}


@pytest.mark.slow_test
def test_its_own_engine_stops_on_any_signal_and_goes_on_later(
    miniature, clips, tmp_path
):
    (tmp_path / "in").mkdir()
    for number in range(12):
        shutil.copy(
            accuracy.HELD_OUT / "turns-5-long.flac", tmp_path / f"in/{number}.flac"
        )
    flags = ["in", "-o", "out", "--formats", "txt", "json"]
    flags += ["--model", miniature, "--dtype=float32", *SMALL]

    def count():
        return len(list(tmp_path.glob("out/*.txt")))

    def is_starting(process):
        # Other children come and go.
        with suppress(psutil.NoSuchProcess):
            return any("EngineCore" in child.name() for child in process.children())

    stops = [
        # A terminal sends Ctrl-C to the whole group.
        (True, lambda p: os.killpg(p.pid, signal.SIGINT), -signal.SIGINT),
        (False, lambda p: os.killpg(p.pid, signal.SIGINT), 130),
        (False, psutil.Process.terminate, 143),
        (False, psutil.Process.kill, -signal.SIGKILL),
    ]
    for early, stop, status in stops:
        before, command = count(), [*COMMAND, *flags, "--max-inflight=1"]
        process = psutil.Popen(command, cwd=tmp_path, start_new_session=True, **OPTIONS)
        while not (is_starting(process) if early else count() > before):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        children = process.children(recursive=True)
        stop(process)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == status
        assert_all_stop(children)

    times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/[!.]*")}
    assert transcribe(tmp_path, *flags).returncode == 0
    assert times == {path: path.stat().st_mtime_ns for path in times}
    written = files(tmp_path / "out")
    assert len(written) == 24
    said = " ".join(segment.text for segment in clips["turns-5-long"].segments)
    assert {json.loads(written[f"{n}.json"])["text"] for n in range(12)} == {said}
