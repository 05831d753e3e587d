# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The benchmarks run, and give their contenders the same work. No time is judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import VibeVoiceAsrConfig, VibeVoiceAsrForConditionalGeneration

from benchmarks.vibevoice_asr import encoder_traffic, report, rounds, serving, split
from benchmarks.vibevoice_asr.contenders import Generate, Served
from benchmarks.vibevoice_asr.harness import checkpoints, sized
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


@pytest.fixture(scope="module")
def real_size():
    return sized.SizedModel({}, sized.real_width(28))


def test_the_real_size_is_the_published_one(real_size, published_hf):
    config = VibeVoiceAsrConfig.from_pretrained(published_hf)
    with torch.device("meta"):
        published = VibeVoiceAsrForConditionalGeneration(config)
    assert real_size.count() == published.num_parameters()


def test_work_is_counted_as_by_hand(real_size):
    layer = 3584 * (2 * 3584 + 2 * 512 + 3 * 18944)
    weights = 28 * layer + 3584 * 152064
    assert split.step_gb(real_size) == pytest.approx(2 * weights / 1e9, rel=1e-3)
    # An hour's layers, and its attention.
    assert split.prefill_gflop(real_size, 27000) == pytest.approx(499e3, rel=1e-2)
    assert split.encoder_gflop(real_size, 60 * RATE) == pytest.approx(3264, rel=2e-2)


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
    report.write(tmp_path / "result", [row], ["s", "ratio"])

    assert "| c | b | 12 (2 to 50) | 3 (2 to 10) |" in capsys.readouterr().out
    (written,) = json.loads((tmp_path / "result.json").read_text())["rows"]
    assert (written["ratio"], written["samples"]["ratio"]) == (3, [2, 3, 10])


def test_a_contender_can_be_left_out_of_later_rounds():
    contenders = dict.fromkeys("ab", lambda: {"s": 1.0})
    *_, results = rounds.take_turns(contenders, repeats=3, once=["b"])
    assert [len(own["s"].values) for own in results.values()] == [3, 1]


@pytest.mark.parametrize(
    ("argv", "parts"),
    [
        ("--block-size=32", ["split", "kernels", "long", "clips", "stall"]),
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
        serving.parse_args(["--parts=split", "--model=m"])
    assert "need load among --parts" in capsys.readouterr().err


def test_the_sized_checkpoint_is_dense_and_keeps_to_its_script(tmp_path):
    decoder = {**checkpoints.SMALL_DECODER, "num_hidden_layers": 28}
    model = sized.SizedModel(checkpoints.SMALL_ENCODER, decoder)
    model.save(tmp_path)
    loaded = checkpoints.load_reference(tmp_path)
    assert all(w.count_nonzero() > 0.99 * w.numel() for w in loaded.parameters())

    answer = reference.transcribe(loaded, model.tokenizer, sound(RATE))
    turns = [(x["Start"], x["End"], x["Speaker"]) for x in json.loads(answer)]
    assert turns == [(0, 7.5, 0), (7.5, 15, 1)]


def run_part(tmp_path, part, *flags):
    command = [sys.executable, "-m", "benchmarks.vibevoice_asr.serving", "--small"]
    command += [f"--parts={part}", "--repeats=1", f"--output={tmp_path}/result"]
    subprocess.run([*command, *flags], cwd=Path(__file__).parents[3], check=True)
    return json.loads((tmp_path / f"result-{part}.json").read_text())["rows"]


@pytest.mark.slow_test
def test_a_long_recording_is_the_same_work_for_all(tmp_path):
    rows = {row["contender"]: row for row in run_part(tmp_path, "long", "--windows=2")}
    tokens = dict.fromkeys(rows, 150)
    assert {name: row["output tokens"] for name, row in rows.items()} == tokens
    assert rows["windows"]["windows"] == rows["windows-speakers"]["windows"] == 2
    for ours, peer in [
        ("one-pass", "backend"),
        ("one-pass", "generate"),
        ("windows", "backend-clips"),
    ]:
        assert rows[ours]["prompt tokens"] == rows[peer]["prompt tokens"]
    assert all(0 < row["encoder s"] < row["seconds"] for row in rows.values())


@pytest.mark.slow_test
@pytest.mark.parametrize(
    ("part", "flags", "cases"),
    [
        (
            "split",
            ["--clip-seconds=2"],
            ["encoder", "prefill", "decoding", "step of 1", "step of 12"],
        ),
        ("clips", [], ["16 clips"] * 2),
        ("stall", ["--stall-minutes", "1", "2"], ["1 min", "2 min"]),
    ],
)
def test_a_part_reports_each_case(tmp_path, part, flags, cases):
    rows = run_part(tmp_path, part, *flags)
    assert [row["case"] for row in rows] == cases
    assert all(row.get("seconds", row.get("longest stall s")) > 0 for row in rows)
