# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The small files of Microsoft's repositories, from a folder or from the Hub."""

import functools
import json
import lzma
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest

SETTING = "VIBEVOICE_CHECKPOINT_FILES"


@functools.cache
def _hub_error(repo):
    try:
        huggingface_hub.model_info(f"microsoft/{repo}", timeout=5)
    except Exception as error:
        return type(error).__name__
    return None


def _local(repo, name):
    """The file under the setting's folder, or None where the Hub is to be asked."""
    if folder := os.getenv(SETTING):
        return Path(folder, repo, name)
    if error := _hub_error(repo):
        pytest.skip(f"{SETTING} is not set, and the Hub gave {error}")
    return None


def copy_files(repo, names, target):
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = _local(repo, name)
        if path is None:
            path = huggingface_hub.hf_hub_download(f"microsoft/{repo}", name)
        elif not path.exists():
            packed = path.with_name(f"{name}.xz").read_bytes()
            (target / name).write_bytes(lzma.decompress(packed))
            continue
        shutil.copyfile(path, target / name)
    return target


@pytest.fixture(scope="session")
def published_hf(tmp_path_factory):
    """microsoft/VibeVoice-ASR-HF without its weights."""
    names = """config.json generation_config.json processor_config.json
        chat_template.jinja tokenizer.json tokenizer_config.json"""
    folder = tmp_path_factory.mktemp("published")
    return copy_files("VibeVoice-ASR-HF", names.split(), folder)


def weight_shapes(repo):
    if path := _local(repo, "weight_shapes.json"):
        return json.loads(path.read_text())
    shards = huggingface_hub.get_safetensors_metadata(f"microsoft/{repo}")
    return {
        name: tensor.shape
        for shard in shards.files_metadata.values()
        for name, tensor in shard.tensors.items()
    }


def golden_prompts():
    """The real model's prompt ids, from Transformers' test fixtures."""
    if not (folder := os.getenv(SETTING)):
        pytest.skip(f"{SETTING} is not set, and the Hub has no golden_token_ids.json")
    return json.loads(Path(folder, "golden_token_ids.json").read_text())
