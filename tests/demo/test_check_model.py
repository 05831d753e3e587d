# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`make check-model` passes the miniature, and each of its checks can fail."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import regex as re
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file

from benchmarks.vibevoice_asr.check_model import checks, markdown, stages
from benchmarks.vibevoice_asr.check_model.__main__ import main
from benchmarks.vibevoice_asr.check_model.agreement import (
    Comparison,
    answer_excerpt,
    compare,
)
from benchmarks.vibevoice_asr.check_model.checks import FAIL, NOT_RUN, PASS
from benchmarks.vibevoice_asr.check_model.error_rates import Turn, error_rates
from benchmarks.vibevoice_asr.check_model.recordings import (
    Recording,
    load_recordings,
    write_chapters,
)
from benchmarks.vibevoice_asr.check_model.runs import (
    DRAFTS,
    ONE_PASS,
    WINDOWS,
    Endpoint,
    Run,
)
from demo import accuracy

from ..models.vibevoice_asr.server import CPU_ENV, serve
from .conftest import FLAGS
from .realtime import SAMPLE_PATH


def said(*turns):
    return [Turn(start=t, end=t + 1, speaker=who, text=x) for t, who, x in turns]


SAID = said((0, "a", "One, two."), (20, "b", "three four"))
OTHER_WORDS = said((0, "a", "one two"), (20, "b", "three five"))
ONE_SPEAKER = said((0, 0, "one two"), (20, 0, "three four"))
LATE = said((0, 0, "one two"), (40, 1, "three four"))


@pytest.mark.parametrize(
    ("reference", "heard", "rates"),
    [
        (SAID, said((0, 1, "one two [Music]"), (20, 0, "three four")), (0, 0, 0)),
        (SAID, ONE_SPEAKER, (0, 1, 1)),
        (SAID, LATE, (0, 0, 1)),
        (SAID, [], (1, 1, 1)),
        (said((0, None, "one two"), (20, None, "three four")), SAID, (0, 0, 0)),
        (said((0, 0, "你好世界")), said((0, 0, "你好，世间。")), (0.25, 0.25, 0.25)),
        ([], SAID, None),
    ],
)
def test_error_rates_tell_words_speakers_and_times_apart(reference, heard, rates):
    assert error_rates([(reference, heard)]) == rates


def measurements(changes=None, reference=SAID, **unfinished):
    """Of a healthy model on a recording of two minutes, but for `changes`."""
    parts = {
        ONE_PASS: Run(SAID, True, seconds=20, windows=1, steps=800),
        WINDOWS: Run(SAID, True, seconds=10, windows=2, steps=400),
        DRAFTS: Run(SAID, True, seconds=8, windows=1, steps=200, drafted_itself=True),
        # One near-tie has flipped.
        "excerpt": Comparison(True, [0] * 99 + [0.125], [0.01] * 100, 2, 5, 100),
    }
    for name, fields in (changes or {}).items():
        parts[name] = replace(parts[name], **fields)
    comparison, recording = parts.pop("excerpt"), Recording(Path("a"), 120, reference)
    return checks.Measurements({recording: parts}, [comparison], unfinished)


def verdicts(measured):
    return [check.verdict for check in checks.run_checks(measured, 0.15)]


AGREEMENT, CONSISTENCY, ERRORS, SPEED = range(4)


@pytest.mark.parametrize(
    ("changes", "failing"),
    [
        ({}, []),
        ({"excerpt": {"has_same_prompt": False}}, [AGREEMENT]),
        ({"excerpt": {"shortfalls": [0] * 90 + [0.125] * 10}}, [AGREEMENT]),
        ({"excerpt": {"shortfalls": [0] * 99 + [3]}}, [AGREEMENT]),
        ({"excerpt": {"shortfalls": [0] * 99 + [math.nan]}}, [AGREEMENT]),
        ({"excerpt": {"differences": [0.1] * 100}}, [AGREEMENT]),
        ({WINDOWS: {"is_whole": False}}, [CONSISTENCY]),
        ({WINDOWS: {"turns": ONE_SPEAKER}}, [CONSISTENCY, ERRORS]),
        ({DRAFTS: {"turns": OTHER_WORDS}}, [CONSISTENCY, ERRORS]),
        ({DRAFTS: {"turns": LATE}}, [CONSISTENCY, ERRORS]),
        (dict.fromkeys([ONE_PASS, WINDOWS, DRAFTS], {"turns": OTHER_WORDS}), [ERRORS]),
        ({"excerpt": {"vllm_s": 6}}, [SPEED]),
        ({ONE_PASS: {"seconds": 121}}, [SPEED]),
        ({WINDOWS: {"seconds": 21}}, [SPEED]),
        ({DRAFTS: {"seconds": 21}}, [SPEED]),
        ({DRAFTS: {"steps": 800}}, [SPEED]),
    ],
)
def test_a_fault_fails_its_own_checks(changes, failing):
    expected = [FAIL if number in failing else PASS for number in range(4)]
    assert verdicts(measurements(changes)) == expected


def test_what_did_not_run_is_no_pass():
    assert verdicts(checks.Measurements()) == [NOT_RUN] * 4
    assert verdicts(measurements(reference=None)) == [PASS, PASS, NOT_RUN, PASS]
    stopped = measurements(Transformers="Out of memory.")
    assert verdicts(stopped) == [NOT_RUN, PASS, PASS, NOT_RUN]
    for missing in ([DRAFTS], [WINDOWS, DRAFTS], [ONE_PASS, DRAFTS]):
        measured = measurements()
        (ways,) = measured.runs.values()
        for way in missing:
            del ways[way]
        assert verdicts(measured)[CONSISTENCY] == NOT_RUN


def test_names_and_causes_stay_text_in_the_report():
    measured, name = measurements(Transformers="No <b>room</b>"), "*a* | _b_ <i>.wav"
    measured.runs = {Recording(Path(name), 120, SAID): measured.runs.popitem()[1]}
    report = markdown.write_report(checks.run_checks(measured, 0.15), measured.runs, {})
    html = MarkdownIt().enable("table").render(report)
    assert "<h2>Model check: NOT ALL CHECKS RAN</h2>" in html
    assert "<td>*a* | _b_ &lt;i&gt;.wav</td>" in html
    assert "Not run. Transformers: No &lt;b&gt;room&lt;/b&gt;" in html


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_references_are_found_in_each_form(tmp_path, encoding):
    turns = [turn.model_dump() for turn in SAID]
    files = {"a": turns, "b": {"segments": turns}, "c": {"c.WAV": turns}}
    for name, content in (files | {"manifest": {"d.WAV": turns}}).items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content), encoding)
    for name in ("a", "b", "c", "d", "e", ".hidden"):
        shutil.copy(SAMPLE_PATH, tmp_path / f"{name}.WAV")
    found = load_recordings([tmp_path, tmp_path / "a.WAV"])
    assert [recording.reference for recording in found] == [SAID] * 4 + [None]


def test_librispeech_becomes_a_recording_for_each_chapter(tmp_path):
    def row(name, seconds):
        audio = {"bytes": accuracy.encode(np.zeros(16000 * seconds), 16000, "flac")}
        return {"id": name, "audio": audio, "text": name, "speaker_id": 7}

    rows = [row("7-10-0001", 2), row("7-11-0000", 4), row("7-10-0000", 1)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "table")
    first, second = load_recordings(write_chapters(tmp_path / "table", tmp_path))
    assert (first.seconds, second.seconds) == pytest.approx((3, 4))
    turns = [(turn.start, turn.end, turn.text) for turn in first.reference]
    assert turns == [(0, 1, "7-10-0000"), (1, 3, "7-10-0001")]


@pytest.mark.parametrize(
    ("flags", "reference", "cause"),
    [
        (["--audio=gone.wav"], "[]", "No such file or directory: 'gone.wav'"),
        (["--audio=a.json"], "[]", "a.json: The file has no audio track"),
        (["--audio=empty"], "[]", "There is no recording in empty"),
        (["--audio=a.wav"], "one two", "a.json is not JSON"),
        (["--audio=a.wav"], '{"text": "one"}', "a.json: segments: Input should be"),
        (["--audio=a.wav"], '[{"start": 0, "end": 1}]', "a.json: segments.0.text"),
        (["--audio=a.wav"], '[{"start": 2, "end": 1, "text": ""}]', "ends before"),
        (["--model={}-streaming"], "[]", "is a Streaming checkpoint"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(
    miniature, tmp_path, monkeypatch, capsys, flags, reference, cause
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_PATH, "a.wav")
    Path("a.json").write_text(reference)
    Path("empty").mkdir()
    with pytest.raises(SystemExit, match="2"):
        main([f"--model={miniature}", *(flag.format(miniature) for flag in flags)])
    assert cause in capsys.readouterr().err


def test_other_encoder_weights_fail_the_agreement(server, miniature, tmp_path):
    (recording,) = load_recordings([accuracy.HELD_OUT / "turns-5a.flac"])
    excerpt = answer_excerpt(Endpoint(server.url, "none"), recording, 1)
    other = shutil.copytree(miniature, tmp_path / "other")
    weights = load_file(miniature / "model.safetensors")
    weights["model.semantic_connector.fc2.weight"] *= 0.5
    save_file(weights, other / "model.safetensors")
    for folder, verdict in ((miniature, PASS), (other, FAIL)):
        comparisons = list(compare(folder, "float32", [excerpt]))
        assert verdicts(checks.Measurements({}, comparisons))[AGREEMENT] == verdict


def check(folder, *flags):
    """The exit status, and the verdicts in the report."""
    status = main([f"--output-dir={folder}", *flags])
    report = (folder / "report.md").read_text()
    return status, re.findall(r"(?m)^### .*: (.*)", report)


def test_a_running_server_has_its_error_rates_checked(server, tmp_path):
    status, found = check(tmp_path, f"--url={server.url}", f"--audio={SAMPLE_PATH}")
    assert status != 0 and found[:SPEED] == [NOT_RUN, NOT_RUN, PASS]

    other = shutil.copy(SAMPLE_PATH, tmp_path / "a.wav")
    other.with_suffix(".json").write_text(json.dumps([SAID[0].model_dump()]))
    status, found = check(tmp_path, f"--url={server.url}/v1", f"--audio={other}")
    assert (status, found[ERRORS]) == (1, FAIL)


def test_a_recording_beyond_one_pass_is_checked_in_windows(server, clips, tmp_path):
    samples, rate = clips["turns-5a"].samples()
    (tmp_path / "a.wav").write_bytes(accuracy.encode(np.tile(samples, 2), rate))
    endpoint = Endpoint(server.url, "none")
    measured = stages.measure_server(endpoint, load_recordings([tmp_path]))
    ((recording, ways),) = measured.runs.items()
    assert ways.keys() == {WINDOWS}
    assert answer_excerpt(endpoint, recording, ways[WINDOWS].windows).token_ids


@pytest.mark.slow_test
def test_a_server_with_a_key(miniature, tmp_path, monkeypatch, capsys):
    with serve(miniature, *FLAGS, "--api-key=secret") as server:
        flags = [f"--url={server.url}", f"--audio={SAMPLE_PATH}"]
        with pytest.raises(SystemExit, match="2"):
            check(tmp_path, *flags, "--api-key=wrong")
        assert "The server needs its key" in capsys.readouterr().err
        monkeypatch.setenv("OPENAI_API_KEY", "secret")
        assert check(tmp_path, *flags)[1][ERRORS] == PASS


@pytest.mark.slow_test
def test_a_server_that_does_not_start_passes_nothing(miniature, tmp_path):
    flags = [f"--model={miniature}", "--max-model-len=x", "--hf-token", "secret"]
    assert check(tmp_path, *flags) == (3, [NOT_RUN] * 4)
    report = (tmp_path / "report.md").read_text()
    assert "argument --max-model-len" in report and "secret" not in report


@pytest.mark.slow_test
def test_the_miniature_passes(miniature, tmp_path, monkeypatch):
    for name, value in (CPU_ENV | {"VLLM_API_KEY": "of another server"}).items():
        monkeypatch.setenv(name, value)
    _, found = check(tmp_path, f"--model={miniature}")
    # Times depend on the machine.
    assert found[:SPEED] == [PASS] * 3 and found[SPEED] != NOT_RUN
