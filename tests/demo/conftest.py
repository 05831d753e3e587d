# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from pathlib import Path

import pytest

from demo import accuracy

from ..models.vibevoice_asr.conftest import should_do_global_cleanup_after_test  # noqa: F401
from ..models.vibevoice_asr.server import SMALL, serve

FLAGS = [*SMALL, "--dtype=float32", "--served-model-name=miniature"]


@pytest.fixture(scope="session")
def miniature():
    return Path(accuracy.__file__).with_name("miniature")


@pytest.fixture(scope="session")
def streaming_miniature(miniature):
    return miniature.with_name("miniature-streaming")


@pytest.fixture(scope="session")
def clips():
    return accuracy.load_clips()


@pytest.fixture(scope="package")
def server(miniature):
    with serve(miniature, *FLAGS) as server:
        yield server


@pytest.fixture(scope="package")
def streaming_server(streaming_miniature):
    with serve(streaming_miniature, *FLAGS) as server:
        yield server


@pytest.fixture(scope="package")
def answers(server, clips):
    """Through chat, one request at a time."""
    client = server.client
    return {k: accuracy.transcribe(client, "miniature", c) for k, c in clips.items()}
