# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A long recording goes to the engine as adjacent items, with the same result."""

import openai
import pytest
import torch

from vllm import SamplingParams
from vllm.config import ModelConfig
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.vibevoice_asr.encoder import TiledAudioTower
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.cache import MultiModalProcessorOnlyCache

from . import reference
from .audio import HOP, RATE, audio_part, sound, user
from .offline import in_process_llm
from .server import SMALL, serve
from .test_parity import chat, largest_error

MINUTE = 60 * RATE


def processor_for(folder, **settings):
    return MULTIMODAL_REGISTRY.create_processor(ModelConfig(str(folder), **settings))


@pytest.fixture(scope="module")
def processor(hf_checkpoint):
    return processor_for(hf_checkpoint, limit_mm_per_prompt={"audio": 2})


def process(processor, audios, uuids=None, cache=None):
    items = processor.info.parse_mm_data({"audio": audios})
    turn = reference.recording(1) + "This is a <|AUDIO_DURATION|> seconds audio"
    prompt = turn * len(audios)
    return processor(prompt, items, uuids and {"audio": uuids}, cache=cache)


def fades_in(samples, seed):
    """Each minute on its own would get another gain."""
    return sound(samples, seed) * torch.linspace(0.05, 1, samples).numpy()


@pytest.mark.parametrize(
    ("samples", "tokens"),
    [
        (MINUTE, [450]),
        (MINUTE + 1, [450, 1]),
        (842 * HOP, [450, 392]),
        (842 * HOP + 1, [450, 392, 1]),
    ],
)
def test_items_are_a_minute_with_58_frames_of_context(published_hf, samples, tokens):
    result = process(processor_for(published_hf), [sound(samples)])
    assert [place.length for place in result["mm_placeholders"]["audio"]] == tokens
    contexts = result["mm_kwargs"].get_data()["context_frames"]
    assert contexts.tolist() == [0] + [58] * (len(tokens) - 1)


@pytest.mark.parametrize("seconds", [7.7, 0, "60"])
def test_item_length_must_be_more_than_the_context(published_hf, seconds):
    with pytest.raises(ValueError, match="item_length must be"):
        processor_for(published_hf, mm_processor_kwargs={"item_length": seconds})


def test_items_share_one_copy_of_the_samples(processor):
    items = process(processor, [sound(3 * MINUTE)])["mm_kwargs"]["audio"]
    first, *_, last = (item["input_values"].data for item in items)
    assert last.data_ptr() + last.nbytes - first.data_ptr() == 4 * 3 * MINUTE


def test_limit_counts_recordings(processor):
    audio = sound(2 * MINUTE)
    assert len(process(processor, [audio] * 2)["mm_hashes"]["audio"]) == 6
    with pytest.raises((ValueError, VLLMValidationError), match="At most 2 audio"):
        process(processor, [audio] * 3)


def test_no_uuid_names_an_item_of_another_recording(processor):
    hashes = process(processor, [sound(2 * MINUTE)], ["a"])["mm_hashes"]["audio"]
    for name in hashes:
        for uuid in (name, name.removeprefix("uuid:"), "a"):
            (other,) = process(processor, [sound(9)], [uuid])["mm_hashes"]["audio"]
            assert other not in hashes


def test_recording_that_is_partly_evicted_needs_its_data(hf_checkpoint):
    processor = processor_for(hf_checkpoint, mm_processor_cache_gb=15 / 1024)
    cache = MultiModalProcessorOnlyCache(processor.info.ctx.model_config)
    audio = fades_in(2 * MINUTE, seed=1)
    expected = process(processor, [audio], ["talk"], cache)
    assert process(processor, [None], ["talk"], cache) == expected

    process(processor, [sound(MINUTE)], cache=cache)
    assert cache.is_cached(expected["mm_hashes"]["audio"]) == [False, True, True]
    with pytest.raises(VLLMValidationError, match="Cache miss.*talk"):
        process(processor, [None], ["talk"], cache)
    assert process(processor, [audio], ["talk"], cache) == expected


def test_every_frame_agrees_with_transformers(server, reference_model):
    audios = [fades_in(MINUTE + 1, 1), sound(RATE), fades_in(2 * MINUTE + 7, 2)]
    answer = chat(server, [user(*audios)], 1, {"prompt_logprobs": 0})
    ids = answer.prompt_token_ids
    rows = reference.logprobs(reference_model, ids[:1], ids[1:], audios)
    served = [
        step[str(token)]["logprob"]
        for token, step in zip(ids[1:], answer.prompt_logprobs[1:])
    ]
    assert served == pytest.approx(rows[range(len(rows)), ids[1:]].tolist(), abs=1e-3)


def test_shared_stretch_with_another_gain_is_not_reused(server, reference_model):
    audio = sound(MINUTE + 5 * RATE, seed=3)
    louder = audio.copy()
    louder[-RATE:] *= 20
    chat(server, [user(audio)])
    answer = chat(server, [user(louder)])
    assert answer.usage.prompt_tokens_details.cached_tokens < 128
    assert largest_error(answer, reference_model, louder) < 1e-3


def assert_uuid_stands_for_the_recording(server, reference_model, tokenizer):
    audio = fades_in(2 * MINUTE, seed=4)
    alone = {"type": "audio_url", "audio_url": None, "uuid": "two minutes"}
    with pytest.raises(openai.BadRequestError, match="Cache miss"):
        chat(server, [user(alone)])
    chat(server, [user(audio_part(audio) | {"uuid": alone["uuid"]})])
    answer = chat(server, [user(alone, "Ada")], extra={"cache_salt": "no prefix"})
    prompt = reference.trained_prompt(len(audio), "Ada")
    assert answer.prompt_token_ids == tokenizer.encode(prompt)
    assert largest_error(answer, reference_model, audio) < 1e-3


def test_uuid_stands_for_the_recording(server, reference_model, tokenizer):
    assert_uuid_stands_for_the_recording(server, reference_model, tokenizer)


@pytest.mark.slow_test
def test_uuid_with_items_in_shared_memory(hf_checkpoint, reference_model, tokenizer):
    flags = ["--mm-processor-cache-type=shm", "--mm-processor-cache-gb=0.05"]
    # With room for one item, the engine reads them all again.
    flags += ["--encoder-cache-size=450", "--dtype=float32", "--max-model-len=2048"]
    env = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with serve(hf_checkpoint, *SMALL, *flags, env=env) as server:
        assert_uuid_stands_for_the_recording(server, reference_model, tokenizer)


@pytest.mark.slow_test
def test_no_step_encodes_more_for_a_longer_recording(hf_checkpoint, monkeypatch):
    steps, forward = [], TiledAudioTower.forward

    def watched(self, batch, *args):
        steps.append(sum(map(len, batch.waveforms)))
        return forward(self, batch, *args)

    def ask(llm, audio, hotwords):
        steps.clear()
        llm.chat([user(audio, hotwords)], SamplingParams(max_tokens=1))
        return max(steps, default=0)

    monkeypatch.setattr(TiledAudioTower, "forward", watched)
    with in_process_llm(
        hf_checkpoint,
        enforce_eager=True,
        max_model_len=8192,
        max_num_batched_tokens=256,
        enable_prefix_caching=False,
    ) as llm:
        for minutes in (2, 10):
            audio = sound(minutes * MINUTE)
            assert ask(llm, audio, "Ada") == MINUTE
            assert ask(llm, audio, "Grace") == 0
