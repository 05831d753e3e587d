# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.inputs import PlaceholderRange
from vllm.v1.engine.input_processor import InputProcessor

pytestmark = pytest.mark.skip_global_cleanup


def test_audio_beyond_the_encoder_cache_is_refused_before_generation():
    processor = MagicMock(mm_encoder_cache_size=10)
    processor._validate_model_input = InputProcessor._validate_model_input.__get__(
        processor
    )
    serving = SimpleNamespace(input_processor=processor)
    prompt = {
        "type": "multimodal",
        "prompt_token_ids": [0] * 11,
        "mm_hashes": {"audio": ["talk"]},
        "mm_placeholders": {"audio": [PlaceholderRange(offset=0, length=11)]},
    }

    with pytest.raises(VLLMValidationError, match="encoder cache size 10"):
        OpenAIServingResponses._validate_generator_input(serving, prompt)
