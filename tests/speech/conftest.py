# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tests on human speech with a real Whisper. They skip without either."""

import os
from pathlib import Path

import pytest

from vllm.transformers_utils.repo_utils import hf_api

from ..models.vibevoice_asr.conftest import should_do_global_cleanup_after_test  # noqa: F401
from ..models.vibevoice_asr.server import SMALL, serve


@pytest.fixture(scope="session")
def shared():
    """The folder with `speech/`, `voices/` and `audio/`."""
    if not (folder := os.getenv("VIBEVOICE_SHARED_FILES")):
        pytest.skip("needs the recordings that VIBEVOICE_SHARED_FILES names")
    return Path(folder)


@pytest.fixture(scope="package")
def whisper_server(shared, tmp_path_factory):
    """openai/whisper-base as the model "whisper", with a job store."""
    files = ["*.json", "*.txt", "model.safetensors"]
    try:
        folder = hf_api().snapshot_download("openai/whisper-base", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"needs openai/whisper-base: {error}")
    env = {
        "VLLM_TRANSCRIPTION_STORE": str(tmp_path_factory.mktemp("store")),
        "VLLM_TRANSCRIPTION_VOICE_MODEL": str(shared / "voices/campplus.onnx"),
    }
    with serve(folder, *SMALL, "--served-model-name=whisper", env=env) as server:
        yield server
