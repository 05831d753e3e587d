# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A server starts without the packages that only transcripts need."""

import subprocess
import sys

import pytest
from transformers import WhisperConfig

pytestmark = pytest.mark.skip_global_cleanup

# What a server does with the transcription routes as it starts.
START = """
import sys

for name in "av docx icu4py scipy soundfile soxr srt wcwidth webvtt".split():
    sys.modules[name] = None

from fastapi import FastAPI

from vllm.config import ModelConfig
from vllm.entrypoints.launchers import run_batch
from vllm.entrypoints.speech_to_text import factories
from vllm.entrypoints.speech_to_text.segments.server import selection

factories.register_speech_to_text_api_routers(FastAPI(), ("transcription", "realtime"))
config = ModelConfig(sys.argv[1], skip_tokenizer_init=True)
print(*(cls.__name__ for cls in selection.get_serving_classes(config)))
"""


def test_the_handlers_load_without_the_audio_extra(tmp_path):
    config = WhisperConfig(architectures=["WhisperForConditionalGeneration"])
    config.save_pretrained(tmp_path)
    output = subprocess.check_output([sys.executable, "-c", START, tmp_path], text=True)
    assert output.endswith("SegmentServing OpenAIServingTranslation\n")
