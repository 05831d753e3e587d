# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Stock vLLM serves the model with the first two commits of the series."""

import os
import shutil
import subprocess
import sys

import openai
import pytest

from benchmarks.vibevoice_asr.harness import checkpoints
from demo import accuracy
from vllm_build import checkout, series
from vllm_build.checkout import CHECKOUT, git

from ..models.vibevoice_asr.server import SMALL, serve
from .test_series import LOCAL_PATCHES, MODEL, apply_export, list_commits

pytestmark = pytest.mark.slow_test

MINIATURE = accuracy.HELD_OUT.with_name("miniature")


def add_cpu_build(tree):
    """The CPU patch with its files, and what an install puts in the checkout."""
    patch = LOCAL_PATCHES[0]
    assert "AVX2" in patch.name
    git(*checkout._APPLY, patch, cwd=tree)
    files = [path for path, owner in series.owners().items() if owner == patch]
    files += [path.relative_to(CHECKOUT) for path in CHECKOUT.glob("vllm/*.so")]
    for path in (*files, "vllm/_version.py"):
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / path, tree / path)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = apply_export(tmp_path_factory.mktemp("export"))
    model = next(c for c in list_commits(tree) if c.subject == MODEL)
    git("checkout", "-q", model.id, cwd=tree)
    add_cpu_build(tree)
    return tree


@pytest.mark.parametrize("layout", ["original", "hf"])
def test_it_transcribes_speech(tree, tmp_path, layout):
    folder = MINIATURE
    if layout == "hf":
        tokenizer = checkpoints.AutoTokenizer.from_pretrained(MINIATURE)
        checkpoints.save_hf(checkpoints.load_reference(MINIATURE), tokenizer, tmp_path)
        folder = tmp_path
    (clip,) = accuracy.load_clips(MINIATURE.with_name("sample.json")).values()
    turns = [(str(segment.speaker), segment.text) for segment in clip.segments]

    with serve(folder, *SMALL, env={"PYTHONPATH": str(tree)}) as server:
        request = {"model": str(folder), "file": MINIATURE.with_name("sample.wav")}
        plain = server.client.audio.transcriptions.create(**request)
        with pytest.raises(openai.BadRequestError, match="does not do translation"):
            server.client.audio.translations.create(**request)
        request["response_format"] = "diarized_json"
        whole = server.client.audio.transcriptions.create(**request)
        stream = server.client.audio.transcriptions.create(**request, stream=True)
        streamed = [e for e in stream if e.type == "transcript.text.segment"]
        chat = accuracy.transcribe(server.client, str(folder), clip)

    # Only the later handler has this field.
    assert not hasattr(whole, "finish_reason")
    for segments in (whole.segments, streamed):
        assert [(segment.speaker, segment.text) for segment in segments] == turns
    assert plain.text == " ".join(text for _, text in turns)
    assert all(text in chat for _, text in turns)


def test_its_own_tests_pass(tree):
    tests = ["tests/models/vibevoice_asr", "tests/v1/engine/test_end_tokens.py"]
    tests += tree.glob("tests/models/multimodal/*/test_vibevoice_asr.py")
    command = [sys.executable, "-m", "pytest", "-q", *tests]
    env = {**os.environ, "PYTHONPATH": str(tree)}
    subprocess.run(command, cwd=tree, env=env, check=True)
