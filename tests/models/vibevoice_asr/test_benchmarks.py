# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The benchmarks run, and give their contenders the same work. No time is judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.vibevoice_asr.contenders import Generate, Served
from benchmarks.vibevoice_asr.watch import longest_stall

from . import reference
from .audio import RATE, sound


@pytest.mark.slow_test
def test_encoder_benchmark_runs_without_vllm(tmp_path):
    program = (
        "import runpy, sys; sys.modules['vllm'] = None; "
        "runpy.run_module('benchmarks.vibevoice_asr.encoder', run_name='__main__')"
    )
    flags = ["--seconds=1", "--clips=0", "--repeats=1", f"--output={tmp_path}/result"]
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", program, *flags], cwd=root, check=True)

    result = json.loads((tmp_path / "result.json").read_text())
    assert result["relative_errors"]["ours float32"] < 1e-3
    (ours,) = (row for row in result["rows"] if row["contender"] == "ours float32")
    assert ours["GFLOPS"] * ours["seconds"] == pytest.approx(27.2, abs=0.1)
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow_test
def test_contenders_read_and_write_as_many_tokens(server, hf_checkpoint, tokenizer):
    audios = [sound(3 * RATE, seed=11), sound(RATE, seed=12)]
    prompts = [tokenizer.encode(reference.trained_prompt(len(x))) for x in audios]
    before = server.metric("vllm:generation_tokens_total")
    served = Served(server, str(hf_checkpoint)).run(audios, 2)
    generated = Generate(str(hf_checkpoint), "float32").run(audios, 2)

    for timings in (served, generated):
        assert [timing.prompt_tokens for timing in timings] == list(map(len, prompts))
    assert [len(timing.tokens) for timing in generated] == [15, 5]
    assert server.metric("vllm:generation_tokens_total") - before == 20


def test_the_watched_stream_outlasts_another_request(server):
    model = server.client.models.list().data[0].id
    before = server.metric("vllm:generation_tokens_total")
    with longest_stall(server, model) as stall:
        Served(server, model).time_one(sound(20 * RATE, seed=13))
    assert stall.value > 0
    # The request's 100 tokens, and one of the stream's beside each.
    assert server.metric("vllm:generation_tokens_total") - before >= 200
