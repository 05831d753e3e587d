# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The benchmarks run, and give their contenders the same work. No time is judged."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from transformers import (
    AutoTokenizer,
    VibeVoiceAsrConfig,
    VibeVoiceAsrForConditionalGeneration,
)

from benchmarks.vibevoice_asr import (
    encoder_traffic,
    long_audio,
    report,
    rounds,
    run_all,
    serving,
)
from benchmarks.vibevoice_asr.contenders import Generate, Served
from benchmarks.vibevoice_asr.harness import answers, checkpoints, sized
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
    (ours,) = (row for row in result["rows"] if row["contender"] == "ours float32")
    assert ours["relative error"] < 1e-3
    assert ours["GFLOPS"] * ours["seconds"] == pytest.approx(27.2, abs=0.1)
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")


def test_traffic_counts_each_tensor_of_a_kernel_once_and_no_view():
    x = torch.empty(100, 8, device="meta")
    with torch.inference_mode(), encoder_traffic.Traffic() as traffic:
        y = torch.nn.functional.gelu(x[:50].contiguous())
        torch.empty_like(y).copy_(y)
        y.T.contiguous()
    assert traffic.kernels == {"gelu": 1, "copy_": 1, "contiguous": 1}
    assert set(traffic.bytes.values()) == {2 * 50 * 8 * 4}


def test_a_minute_on_the_triton_kernels_is_400_launches_and_20_gb_at_most():
    traffic = encoder_traffic.count([450], use_kernels=True)
    assert traffic.kernels.total() <= 400
    # Each of 18 narrow blocks must read and write 92 MB.
    assert traffic.bytes["block_kernel"] == pytest.approx(18 * 2 * 92.16e6, rel=0.01)
    assert traffic.bytes.total() <= 20e9


@pytest.mark.slow_test
def test_contenders_read_and_write_as_many_tokens(server, hf_checkpoint, tokenizer):
    audios = [sound(3 * RATE, seed=11), sound(RATE, seed=12)]
    prompts = [tokenizer.encode(reference.trained_prompt(len(x))) for x in audios]
    before = server.metric("vllm:generation_tokens_total")
    served = Served(server, str(hf_checkpoint)).run(audios, 2)
    generated = Generate(str(hf_checkpoint), "float32").run(audios, 2)

    for timings in (served, generated):
        assert [timing.prompt_tokens for timing in timings] == list(map(len, prompts))
    assert [len(timing.tokens) for timing in generated] == [20, 7]
    assert server.metric("vllm:generation_tokens_total") - before == 27


def test_the_watched_stream_outlasts_another_request(server):
    model = server.client.models.list().data[0].id
    before = server.metric("vllm:generation_tokens_total")
    with longest_stall(server, model) as stall:
        Served(server, model).time_one(sound(20 * RATE, seed=13))
    assert stall.value > 0
    # The request's 137 tokens, and one of the stream's beside each.
    assert server.metric("vllm:generation_tokens_total") - before >= 274


def test_the_real_size_is_the_published_one(published_hf):
    real_size = sized.SizedModel({}, sized.real_width(28))
    config = VibeVoiceAsrConfig.from_pretrained(published_hf)
    with torch.device("meta"):
        published = VibeVoiceAsrForConditionalGeneration(config)
    assert real_size.count() == published.num_parameters()


@pytest.mark.parametrize(
    ("gigabytes", "dtypes", "layers"),
    [
        (22, [torch.bfloat16], 28),
        (22, [torch.bfloat16] * 3, 5),
        (22, [torch.bfloat16, torch.float32, torch.float32], 1),
        (80, [torch.bfloat16] * 3, 28),
    ],
)
def test_the_decoder_is_the_deepest_that_fits(gigabytes, dtypes, layers):
    assert rounds.deepest(gigabytes * 1e9, dtypes, encoder={}) == layers


def test_too_little_memory_is_refused():
    with pytest.raises(ValueError, match="3 contenders of real width do not fit"):
        rounds.deepest(12e9, [torch.bfloat16] * 3, encoder={})


def test_contenders_take_turns_and_are_compared_within_a_round(tmp_path, capsys):
    clock = iter([1.0, 2.0, 12.0, 4.0, 5.0, 50.0])
    contenders = dict.fromkeys("ab", lambda: {"s": next(clock)})
    *_, results = rounds.take_turns(contenders, repeats=3)
    ratio = results["b"]["s"].over(results["a"]["s"])
    row = {"case": "c", "contender": "b", **results["b"], "ratio": ratio}
    report.write(tmp_path / "result", [row], ["s"], hidden=["case"], layers=2)

    assert capsys.readouterr().out.strip().splitlines() == [
        "- layers: 2",
        "",
        "| Contender | S | Ratio |",
        "| --- | --- | --- |",
        "| b | 12 (2 to 50) | 3 (2 to 10) |",
    ]
    (written,) = json.loads((tmp_path / "result.json").read_text())["rows"]
    assert (written["ratio"], written["samples"]["ratio"]) == (3, [2, 3, 10])


def test_a_contender_can_be_left_out_of_later_rounds():
    contenders = dict.fromkeys("ab", lambda: {"s": 1.0})
    *_, results = rounds.take_turns(contenders, repeats=3, once=["b"])
    assert [len(own["s"].values) for own in results.values()] == [3, 1]


@pytest.mark.parametrize(
    ("argv", "parts"),
    [
        ("--block-size=32", ["long", "clips", "stall"]),
        ("--model m --block-size=32", ["load"]),
        ("--block-size=32 --separate-encoder", ["load"]),
        ("--parts stall load --rounds=2 --block-size=32", ["stall", "load"]),
    ],
)
def test_flags_choose_the_parts(argv, parts):
    args, flags = serving.parse_args(argv.split())
    assert (args.parts, flags) == (parts, ["--block-size=32"])


def test_a_model_is_refused_where_it_would_be_ignored(capsys):
    with pytest.raises(SystemExit):
        serving.parse_args(["--parts=long", "--model=m"])
    assert "need load among --parts" in capsys.readouterr().err


def test_the_sized_checkpoint_is_dense_and_keeps_to_its_script(tmp_path):
    decoder = {**checkpoints.SMALL_DECODER, "num_hidden_layers": 28}
    model = sized.SizedModel(checkpoints.SMALL_ENCODER, decoder)
    model.save(tmp_path)
    loaded = checkpoints.load_reference(tmp_path)
    assert all(w.count_nonzero() > 0.99 * w.numel() for w in loaded.parameters())

    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    answer = reference.transcribe(loaded, tokenizer, sound(RATE))
    assert answer == answers.make_answer(sized.WINDOW_S)


def run_part(tmp_path, part, *flags):
    command = [sys.executable, "-m", "benchmarks.vibevoice_asr.serving", "--small"]
    command += [f"--parts={part}", "--repeats=1", f"--output={tmp_path}/result"]
    subprocess.run([*command, *flags], cwd=Path(__file__).parents[3], check=True)
    return json.loads((tmp_path / f"result-{part}.json").read_text())["rows"]


@pytest.mark.slow_test
def test_a_long_recording_is_the_same_work_for_all(tmp_path):
    rows = {row["contender"]: row for row in run_part(tmp_path, "long", "--windows=2")}
    tokens = {name: row["output tokens"] for name, row in rows.items()}
    # Half a minute at 410 tokens a minute.
    assert tokens == pytest.approx(dict.fromkeys(rows, 205), abs=3)
    assert rows["windows"]["windows"] == 2
    for peer in "backend", "generate":
        assert rows[peer]["prompt tokens"] == rows["one-pass"]["prompt tokens"]
    assert all(0 < row["encoder s"] < row["seconds"] for row in rows.values())


@pytest.mark.slow_test
@pytest.mark.parametrize(
    ("part", "flags", "cases"),
    [
        ("clips", [], ["16 clips"] * 2),
        ("stall", ["--stall-minutes", "1", "2"], ["1 min", "2 min"]),
    ],
)
def test_a_part_reports_each_case(tmp_path, part, flags, cases):
    rows = run_part(tmp_path, part, *flags)
    assert [row["case"] for row in rows] == cases
    assert all(row.get("seconds", row.get("longest stall s")) > 0 for row in rows)


@pytest.mark.slow_test
def test_long_recordings_have_a_meetings_tokens_and_share_steps(tmp_path):
    long_audio.main(["--minutes=5", "--longer=2", f"--output={tmp_path}/result"])
    one, two, *others = json.loads((tmp_path / "result.json").read_text())["rows"]
    assert one["output tokens"] == pytest.approx(5 * 410, rel=0.1)
    assert two["engine steps"] < 0.8 * two["output tokens"]
    assert [row["output tokens"] for row in others] == [1, 1, 1]


def test_the_report_goes_on_after_a_failure(tmp_path, monkeypatch):
    commands = {"first": "missing", "second": "vibevoice_asr.throughput --help"}
    monkeypatch.setattr(run_all, "SPEED", commands)
    monkeypatch.chdir(Path(__file__).parents[3])
    assert run_all.main([f"--output={tmp_path}/report.md"]) == 1

    machine, first, second = (tmp_path / "report.md").read_text().split("\n## ")
    assert f"- torch: {torch.__version__}" in machine and "- vllm: " in machine
    assert "It failed" in first and "No module named benchmarks.missing" in first
    assert "usage: " in second and "It failed" not in second


def test_every_benchmark_of_the_report_exists():
    for command in (run_all.SPEED | run_all.ON_REQUEST).values():
        assert find_spec(f"benchmarks.{command.split()[0]}"), command
