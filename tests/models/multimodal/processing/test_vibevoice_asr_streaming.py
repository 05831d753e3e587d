# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR-Streaming's processor: each audio item is one window."""

import numpy as np
import pytest

from benchmarks.vibevoice_asr.harness import checkpoints, streaming
from vllm.config import ModelConfig
from vllm.exceptions import VLLMValidationError
from vllm.multimodal import MULTIMODAL_REGISTRY

pytestmark = pytest.mark.skip_global_cleanup

PLACEHOLDER = "<|object_ref_start|><|box_start|><|object_ref_end|>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = streaming.small_tokenizer()
    model = checkpoints.random_model(tokenizer)
    return streaming.save(model, tokenizer, tmp_path_factory.mktemp("streaming"))


@pytest.fixture(scope="module")
def processor(folder):
    return MULTIMODAL_REGISTRY.create_processor(ModelConfig(str(folder)))


def process(processor, audios):
    items = processor.info.parse_mm_data({"audio": audios})
    return processor(PLACEHOLDER * len(audios), mm_items=items)


@pytest.mark.parametrize("lengths", [[83200], [1], [83200, 12801, 70400]])
def test_a_window_keeps_its_loudness_and_is_filled_with_zeros(processor, lengths):
    audios = [np.full(length, 0.001, np.float32) for length in lengths]
    result = process(processor, audios)
    assert [(p.offset, p.length) for p in result["mm_placeholders"]["audio"]] == [
        (1 + 28 * i, 26) for i in range(len(lengths))
    ]
    for item, audio in zip(result["mm_kwargs"]["audio"], audios, strict=True):
        expected = np.pad(audio, (0, 83200 - len(audio)))
        np.testing.assert_array_equal(item["input_values"].data, expected)


@pytest.mark.parametrize(
    ("audio", "reason"),
    [(np.zeros(83201), "one window"), (np.full(9, np.nan), "not finite")],
)
def test_bad_audio_is_refused(processor, audio, reason):
    with pytest.raises(VLLMValidationError, match=reason):
        process(processor, [audio])


@pytest.mark.parametrize(("lookahead", "frames"), [(4, 26), (0, 22)])
def test_dummy_audio_is_one_window(folder, lookahead, frames):
    config = ModelConfig(
        str(folder), mm_processor_kwargs={"lookahead_frames": lookahead}
    )
    processor = MULTIMODAL_REGISTRY.create_processor(config)
    options = config.get_multimodal_config().limit_per_prompt
    dummy = processor.dummy_inputs.get_dummy_mm_data(4096, {"audio": 2}, options)
    assert [len(audio) for audio in dummy["audio"]] == [frames * 3200] * 2
    assert processor.info.get_mm_max_tokens_per_item(4096, {}) == {"audio": frames}


def test_windows_are_not_cached_unless_the_operator_asks(folder):
    configs = (
        ModelConfig(str(folder)),
        ModelConfig(str(folder), mm_processor_cache_gb=1),
    )
    assert [c.multimodal_config.mm_processor_cache_gb for c in configs] == [0, 1]
