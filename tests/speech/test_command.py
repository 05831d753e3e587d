# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm transcribe` with Whisper and no settings, as the README offers it."""

import os
import subprocess
import sys
from pathlib import Path


def test_whisper_starts_beside_other_programs_and_prints_a_transcript(
    shared, whisper_server
):
    # The running server takes memory that vLLM's default cache would need.
    assert whisper_server.is_healthy()
    env = {
        name: os.environ[name] for name in os.environ if not name.startswith("VLLM_")
    }
    env |= {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_TRANSCRIPTION_VOICE_MODEL": str(shared / "voices/campplus.onnx"),
    }
    vllm = Path(sys.executable).with_name("vllm")
    recording = shared / "speech/dr5-ftlg0.flac"
    command = [vllm, "transcribe", recording, "--model=openai/whisper-base"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("[00:00:00] Speaker 0: She had your dark suit")
    assert "CUDA" not in done.stderr
