# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Profiling reserves room for audio as long as the processor declares."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from vllm.config import ModelConfig
from vllm.config.multimodal import AudioDummyOptions
from vllm.model_executor.models.cohere_asr import CohereASRDummyInputsBuilder
from vllm.model_executor.models.qwen2_audio import Qwen2AudioFeatureInputs
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.encoder_budget import get_mm_max_toks_per_item

from .whisper_audio_checkpoints import SAMPLING_RATE, WRITERS, imported_model

pytestmark = pytest.mark.skip_global_cleanup

ONE_CLIP = {"audio": 1}
TOKENS_PER_SECOND = {
    "Qwen2-Audio": 25,
    "Qwen2.5-Omni": 25,
    "Qwen3-Omni": 13,
    "Qwen3-ASR": 13,
    "Kimi-Audio": 13,
}

every_model = pytest.mark.parametrize("model", WRITERS)
every_chunk_length = pytest.mark.parametrize("seconds", [30, 300])


@pytest.fixture(scope="module")
def processor_of(tmp_path_factory):
    @cache
    def create(model, seconds):
        folder = tmp_path_factory.mktemp("checkpoint")
        WRITERS[model](folder, seconds)
        with imported_model(folder):
            config = ModelConfig(str(folder), dtype="float32", mm_processor_cache_gb=0)
            return MULTIMODAL_REGISTRY.create_processor(config)

    return create


def budget(processor):
    return get_mm_max_toks_per_item(processor, ONE_CLIP, cache=None)["audio"]


def dummy_samples(builder, length=None):
    options = {"audio": AudioDummyOptions(count=1, length=length)}
    (audio,) = builder.get_dummy_mm_data(32_768, ONE_CLIP, options)["audio"]
    return len(audio)


def process_noise(processor, seconds):
    prompt = processor.get_dummy_inputs(32_768, ONE_CLIP, {}).prompt
    noise = np.random.default_rng(0).uniform(-1, 1, seconds * SAMPLING_RATE)
    items = processor.info.parse_mm_data({"audio": noise.astype(np.float32)})
    return processor(prompt, mm_items=items, hf_processor_mm_kwargs={})


def audio_tokens(inputs):
    (placeholder,) = inputs["mm_placeholders"]["audio"]
    return placeholder.get_num_embeds()


@every_model
@every_chunk_length
def test_budget_covers_the_chunk_length(processor_of, model, seconds):
    assert budget(processor_of(model, seconds)) == TOKENS_PER_SECOND[model] * seconds


@every_model
@every_chunk_length
def test_dummy_audio_has_the_chunk_length(processor_of, model, seconds):
    builder = processor_of(model, seconds).dummy_inputs

    assert dummy_samples(builder) == seconds * SAMPLING_RATE


@every_model
@every_chunk_length
def test_longest_audio_fits_what_is_reserved_and_profiled(processor_of, model, seconds):
    processor = processor_of(model, seconds)

    real = audio_tokens(process_noise(processor, seconds))
    profiled = audio_tokens(processor.get_dummy_mm_inputs(ONE_CLIP))

    assert real == profiled == budget(processor)


@every_model
@pytest.mark.parametrize(("override", "expected"), [(5, 5), (100, 100), (400, 300)])
def test_length_override_shortens_dummy_audio(processor_of, model, override, expected):
    builder = processor_of(model, 300).dummy_inputs

    assert dummy_samples(builder, override * SAMPLING_RATE) == expected * SAMPLING_RATE


@pytest.mark.parametrize(("override", "expected"), [(5, 5), (100, 35)])
def test_length_override_shortens_cohere_asr_dummy_audio(override, expected):
    extractor = SimpleNamespace(sampling_rate=SAMPLING_RATE, max_duration=35)
    info = SimpleNamespace(get_feature_extractor=lambda: extractor)
    builder = CohereASRDummyInputsBuilder(info)

    assert dummy_samples(builder, override * SAMPLING_RATE) == expected * SAMPLING_RATE


@every_chunk_length
def test_qwen2_audio_schema_takes_the_processors_features(processor_of, seconds):
    inputs = process_noise(processor_of("Qwen2-Audio", seconds), 1)

    parsed = Qwen2AudioFeatureInputs(
        type="audio_features", **inputs["mm_kwargs"].get_data()
    )

    assert parsed["input_features"].shape == (1, 128, 100 * seconds)
