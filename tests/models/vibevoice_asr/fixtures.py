# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Checkpoints and servers that are made once, for whichever tests import them."""

import shutil
from pathlib import Path

import pytest

from . import checkpoints, scripted
from .published import published_hf as published_hf
from .server import SMALL, serve


@pytest.fixture(scope="session")
def tokenizer():
    return checkpoints.small_tokenizer()


@pytest.fixture(scope="session")
def reference_model(tokenizer):
    return checkpoints.random_model(tokenizer)


@pytest.fixture(scope="session")
def hf_checkpoint(tmp_path_factory, reference_model, tokenizer):
    folder = tmp_path_factory.mktemp("hf")
    checkpoints.save_hf(reference_model, tokenizer, folder)
    return folder


@pytest.fixture(scope="session")
def original_checkpoint(tmp_path_factory, reference_model):
    """Like the published one, it has no tokenizer."""
    folder = tmp_path_factory.mktemp("original")
    checkpoints.save_original(reference_model, folder)
    return folder


def add_to_hub(cache, name, folder):
    repository, commit = Path(cache, "models--" + name.replace("/", "--")), "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)


@pytest.fixture(scope="session")
def hub(tmp_path_factory, original_checkpoint, hf_checkpoint, tokenizer):
    """An environment whose Hub cache has the small checkpoints by the real names."""
    cache = tmp_path_factory.mktemp("hub")
    tokenizer.save_pretrained(qwen := tmp_path_factory.mktemp("qwen"))
    add_to_hub(cache, "microsoft/VibeVoice-ASR", original_checkpoint)
    add_to_hub(cache, "microsoft/VibeVoice-ASR-HF", hf_checkpoint)
    add_to_hub(cache, "Qwen/Qwen2.5-7B", qwen)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="session")
def media_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="session")
def server(hub, media_folder):
    """The original layout in float32, with prefill chunks shorter than a prompt."""
    with serve(
        "microsoft/VibeVoice-ASR",
        *SMALL,
        "--dtype=float32",
        "--max-num-batched-tokens=48",
        "--max-num-seqs=16",
        "--enable-prompt-tokens-details",
        f"--allowed-local-media-path={media_folder}",
        "--allowed-media-domains=127.0.0.1",
        env={**hub, "VLLM_ENABLE_RESPONSES_API_STORE": "1"},
    ) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_checkpoint(tmp_path_factory):
    return scripted.save(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def scripted_server(scripted_checkpoint):
    """Writes the fixed answers of `scripted.SCRIPTS`, as the model "m".

    It has no voice model.
    """
    with serve(
        scripted_checkpoint,
        *SMALL,
        "--dtype=float32",
        "--served-model-name=m",
        "--sse-keep-alive-interval=1",
        env={"VLLM_TRANSCRIPTION_VOICE_MODEL": ""},
    ) as server:
        yield server
