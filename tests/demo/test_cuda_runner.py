# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""CUDA's model runner, with async scheduling, gives the CPU runner's answers.

`cuda_runner/sitecustomize.py` makes it run here, under Triton's interpreter.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from demo import accuracy, meeting
from vllm.platforms import current_platform

from ..models.vibevoice_asr.server import serve
from . import realtime
from . import test_predictions as predictions
from .adapters import lora_flags
from .conftest import FLAGS

pytestmark = [
    pytest.mark.slow_test,
    pytest.mark.skipif(not current_platform.is_cpu(), reason="a GPU runs it itself"),
]

FOLDER = str(Path(__file__).with_name("cuda_runner"))
ENV = {"PYTHONPATH": os.pathsep.join([FOLDER, os.getenv("PYTHONPATH", "")])}
COMPILES = "A GPU would compile"


def serve_on_cuda_runner(model, *flags):
    return serve(model, *FLAGS, "--max-num-seqs=6", *flags, env=ENV)


@pytest.fixture(scope="module")
def cuda(miniature):
    """Its cache has five blocks to use, and it encodes 6 s of audio at a time."""
    flags = ["--max-model-len=512", "--block-size=128", "--num-gpu-blocks-override=6"]
    flags += ['--mm-processor-kwargs={"item_length": 6}', "--max-num-batched-tokens=64"]
    with serve_on_cuda_runner(miniature, *flags) as server:
        assert COMPILES in server.log and "Async scheduling is on" in server.log
        yield server


def chat(server, clip):
    return accuracy.transcribe(server.client, "miniature", clip)


def test_adjacent_items(cuda, server, clips):
    clip = clips["turns-5-long"]
    assert clip.segments[-1].end > 6
    assert chat(cuda, clip) == chat(server, clip)


def test_preempted_requests(cuda, server, clips):
    chosen = [clips[f"turns-{name}"] for name in ("3a", "3b", "3c", "4a", "4b")]
    expected = {clip.audio: chat(server, clip) for clip in chosen}
    # Whether the cache runs out depends on the order in which they arrive.
    for first in range(2 * len(chosen)):
        order = (chosen * 3)[first : first + len(chosen)]
        with ThreadPoolExecutor(len(order)) as pool:
            answers = list(pool.map(chat, [cuda] * len(order), order))
        assert answers == [expected[clip.audio] for clip in order]
        if cuda.metric("vllm:num_preemptions_total"):
            return
    pytest.fail("No request was preempted.")


def test_windows_which_compile_no_kernel(cuda, server, clips):
    parts = [clips[name].samples() for name in ("turns-3a", "turns-4b")]
    audio = np.concatenate([samples for samples, _ in parts])
    talk = accuracy.Clip(accuracy.encode(audio, parts[0][1]), "wav", ())
    answer = meeting.transcribe(cuda.client, talk, window_seconds=6)
    assert answer == meeting.transcribe(server.client, talk, window_seconds=6)
    assert cuda.metric("vllm:transcription_linking_seconds_total") > 0
    assert COMPILES not in cuda.log.partition("Application startup complete")[2]


@pytest.fixture(scope="module")
def predicting(miniature, tmp_path_factory):
    """A step has too few tokens to give each sequence a draft of the full width."""
    flags = [*FLAGS, "--max-model-len=512", predictions.METHOD]
    flags += ["--max-num-seqs=12", "--max-num-batched-tokens=128"]
    flags += lora_flags(miniature, tmp_path_factory.mktemp("lora"))
    with serve(miniature, *flags, env=ENV | {"VLLM_SERVER_DEV_MODE": "1"}) as server:
        assert "Async scheduling is on" in server.log
        yield server


def test_the_format_is_drafted(predicting, server, clips):
    clip, before = clips["turns-3a"], predicting.metric(predictions.ACCEPTED)
    assert chat(predicting, clip) == chat(server, clip)
    assert predicting.metric(predictions.ACCEPTED) - before >= 6 * len(clip.segments)


def test_an_adapter_is_served_with_drafts(predicting, clips):
    predictions.check_adapter(predicting, clips["turns-3a"])


def test_steps_have_no_drafts_while_nothing_matches(predicting, clips):
    drafts = "vllm:spec_decode_num_drafts_total"
    before = predicting.metric(drafts)
    noise = {"temperature": 2, "seed": 0, "presence_penalty": 2, "frequency_penalty": 2}
    noise["extra_body"] = {"allowed_token_ids": list(range(70, 250))}
    predictions.chat(predicting, clips["turns-3a"], max_tokens=100, **noise)
    assert predicting.metric(drafts) - before < 90


def test_predictions_with_preemption(predicting, server, clips):
    chosen = [clips[f"turns-{name}"] for name in ("3a", "3b", "4a", "4b")]
    expected = [chat(server, clip) for clip in chosen]
    names = ("other numbers", "a piece missing", "empty", "beyond the context")
    drafts = [predictions.DRAFTS[n](answer) for n, answer in zip(names, expected)]
    alone = predictions.chat(predicting, chosen[0], expected[0])
    assert predictions.text(alone) == expected[0]
    assert predictions.counts(alone.usage)[0] > 0.8 * alone.usage.completion_tokens

    written = predicting.metric("vllm:generation_tokens_total")
    with ThreadPoolExecutor(len(chosen)) as pool:
        answers = pool.map(predictions.chat, [predicting] * 4, chosen, drafts)
        while predicting.metric("vllm:generation_tokens_total") < written + 40:
            time.sleep(0.2)
        # This preempts every running request, with drafts in flight.
        url = f"{predicting.url}/reset_prefix_cache?reset_running_requests=true"
        httpx.post(url, timeout=None).raise_for_status()
    assert list(map(predictions.text, answers)) == expected
    assert predicting.metric("vllm:num_preemptions_total") > 0
    assert COMPILES not in predicting.log.partition("Application startup complete")[2]


def test_the_predictions_kernel_equals_the_search_on_the_host():
    test = "tests/v1/spec_decode/test_prediction_kernel.py"
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", test]
    # As in a CPU worker, this module replaces pinned memory.
    command += ["-p", "vllm.v1.worker.cpu.shm"]
    result = subprocess.run(command, env=os.environ | ENV, capture_output=True)
    assert b"3 passed" in result.stdout, result.stdout.decode()


def test_the_predictions_kernel_compiles_for_gpus():
    script = Path(FOLDER, "compile_prediction.py")
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.count("Compiled for") == 4


@pytest.mark.parametrize("flags", [[], [predictions.METHOD]], ids=["plain", "drafts"])
def test_live_session_through_the_socket(streaming_miniature, flags):
    with (
        serve_on_cuda_runner(streaming_miniature, *flags) as server,
        realtime.open_socket(server) as socket,
    ):
        assert COMPILES in server.log and "Async scheduling is on" in server.log
        realtime.append(socket, realtime.sample_bytes())
        events = realtime.finish(socket)
    # `test_realtime.py` has the same turns from the CPU's runner.
    assert realtime.turns(events) == realtime.TURNS
