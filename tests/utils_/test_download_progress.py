# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A download shows its progress, and a cached snapshot shows nothing."""

import io
from contextlib import redirect_stderr

import huggingface_hub
import pytest

from vllm.transformers_utils.download_progress import DownloadProgress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def fetch(cache_dir):
    with redirect_stderr(Terminal()) as terminal:
        huggingface_hub.snapshot_download(
            "openai/whisper-tiny",
            allow_patterns="vocab.json",
            cache_dir=cache_dir,
            tqdm_class=DownloadProgress,
        )
    return terminal.getvalue()


def test_only_a_download_shows_progress(tmp_path):
    try:
        first = fetch(tmp_path)
    except OSError:
        pytest.skip("needs the Hub")
    assert "kB" in first and "Fetching" not in first
    assert fetch(tmp_path) == ""
