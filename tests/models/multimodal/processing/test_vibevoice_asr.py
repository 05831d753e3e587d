# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
import random
import shutil

import librosa
import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, VibeVoiceAcousticTokenizerFeatureExtractor

from vllm.config import ModelConfig
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.model_loader import get_model_cls
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.cache import MultiModalProcessorOnlyCache
from vllm.renderers.hf import safe_apply_chat_template

from ...vibevoice_asr import published, small
from ...vibevoice_asr.published import published_hf as published_hf
from ...vibevoice_asr.small import HOP, MARK, RATE, noise
from ...vibevoice_asr.small import small_checkpoint as small_checkpoint

pytestmark = pytest.mark.skip_global_cleanup


def processor_for(folder, **settings):
    return MULTIMODAL_REGISTRY.create_processor(ModelConfig(str(folder), **settings))


@pytest.fixture(scope="module")
def processor(small_checkpoint):
    # Items this short split most of the longer test recordings.
    settings = {"mm_processor_kwargs": {"item_length": 5}}
    return processor_for(small_checkpoint, dtype="bfloat16", **settings)


def process(processor, prompt, audios, **options):
    items = processor.info.parse_mm_data({"audio": audios})
    return processor(prompt, items, **options)


def waveform(processor, audio):
    (item,) = process(processor, MARK, [audio])["mm_kwargs"]["audio"]
    return item["input_values"].data


def chat_ids(processor, audio, context):
    parts = [{"type": "audio"}, {"type": "text", "text": context or ""}]
    prompt = safe_apply_chat_template(
        processor.info.ctx.model_config,
        processor.info.get_tokenizer(),
        [{"role": "user", "content": parts}],
        add_generation_prompt=True,
    )
    return process(processor, prompt, [audio])["prompt_token_ids"]


def add_plugin_tokenizer(source, folder):
    """Write the tokenizer files that the plugin's launcher leaves behind."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], True)
    tokenizer.chat_template = "{% for m in messages %}<|AUDIO|>{% endfor %}"
    tokenizer.save_pretrained(folder, save_jinja_files=False)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config.pop("processor_class", None)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("layout", ["hf", "original", "left by the plugin"])
def test_prompt_ids_are_the_real_models(layout, published_hf, tmp_path):
    folder, settings = published_hf, {}
    if layout != "hf":
        folder = published.copy_files("VibeVoice-ASR", ["config.json"], tmp_path)
    if layout == "original":
        settings["tokenizer"] = str(published_hf)
    elif layout == "left by the plugin":
        add_plugin_tokenizer(published_hf, folder)
    processor = processor_for(folder, **settings)
    config = processor.info.ctx.model_config

    for golden in published.golden_prompts():
        audio = noise(round(float(golden["duration"]) * RATE))
        expected = golden["input_ids"] + [151644, 77091, 198]
        assert chat_ids(processor, audio, golden["context"]) == expected

        model = get_model_cls(config)
        stt_config = model.get_speech_to_text_config(config, "transcribe")
        params = SpeechToTextParams(
            audio, stt_config, config, hotwords=golden["context"]
        )
        ids = model.get_generation_prompt(params)["prompt_token_ids"]
        assert process(processor, ids, [audio])["prompt_token_ids"] == expected


def test_plugins_tokenizer_files_do_not_change_the_prompt(
    processor, small_checkpoint, tmp_path
):
    shutil.copy(small_checkpoint / "config.json", tmp_path)
    add_plugin_tokenizer(small_checkpoint, tmp_path)
    ids = chat_ids(processor_for(tmp_path), noise(9000), "Ada")
    prompt = small.prompt(MARK + small.sentence("Ada"))
    assert ids == process(processor, prompt, [noise(9000)])["prompt_token_ids"]


@pytest.mark.parametrize("seed", range(3))
def test_each_item_gets_its_own_frames_and_duration(processor, seed):
    """Over lengths, rates, item counts, kinds of sentence and cache states."""
    rng, tokenizer = random.Random(seed), processor.info.get_tokenizer()
    cache = MultiModalProcessorOnlyCache(processor.info.ctx.model_config)
    pool = []
    for _ in range(40):
        items, given, expected = [], "", ""
        for _ in range(rng.randint(1, 4)):
            if not pool or rng.random() < 0.5:
                rate = rng.choice([8000, 16000, RATE, 48000])
                samples = 3 * rng.choice([1, HOP, HOP + 1, rng.randint(1, 99_999)])
                audio = noise(samples * rate // RATE, seed=len(pool))
                pool.append(((audio, rate), samples))
            item, samples = rng.choice(pool[-3:])
            items.append(item)
            context = rng.choice([None, "Ada", "a <|AUDIO_DURATION|> b"])
            own = "This is a 1 seconds audio, <|AUDIO_DURATION|> go"
            slot = text = rng.choice([small.sentence(context), own, ""])
            if slot != own:
                text = slot.replace("<|AUDIO_DURATION|>", f"{samples / RATE:.2f}", 1)
            end = rng.choice(["\n", "<|im_end|>"])
            given += MARK + slot + end
            frames = "<|box_start|>" * -(-samples // HOP)
            expected += MARK.replace("<|box_start|>", frames) + text + end

        prompt = rng.choice([given, tokenizer.encode(given)])
        cached = process(processor, prompt, items, cache=cache)
        assert cached["prompt_token_ids"] == tokenizer.encode(expected)
        fresh = process(processor, prompt, items)
        assert cached["mm_placeholders"] == fresh["mm_placeholders"]
        assert cached["mm_kwargs"] == fresh["mm_kwargs"]

        frame = tokenizer.convert_tokens_to_ids("<|box_start|>")
        places = [i for i, t in enumerate(cached["prompt_token_ids"]) if t == frame]
        ranges = cached["mm_placeholders"]["audio"]
        assert places == [r.offset + i for r in ranges for i in range(r.length)]


def test_frames_are_counted_in_integers(processor):
    result = process(processor, MARK, [np.zeros(30_323_201, np.float32)])
    assert sum(place.length for place in result["mm_placeholders"]["audio"]) == 9477


def click():
    audio = np.zeros(RATE, np.float32)
    audio[100] = -0.9
    return audio


@pytest.mark.parametrize(
    "audio",
    [noise(9000), noise(9000, level=1e-6), np.zeros(50, np.float32), click()],
    ids=["speech level", "quiet", "silent", "peak over 1"],
)
def test_loudness_is_transformers_in_float32(processor, audio):
    extractor = VibeVoiceAcousticTokenizerFeatureExtractor()
    expected = extractor(audio, sampling_rate=RATE)["input_values"][0, 0, : len(audio)]
    torch.testing.assert_close(waveform(processor, audio), expected)


@pytest.mark.parametrize(("dtype", "silence"), [(np.uint8, 128), (np.uint16, 32768)])
def test_unsigned_samples_are_centred(processor, dtype, silence):
    signed = np.random.default_rng(0).integers(-100, 100, 9000)
    actual = waveform(processor, (signed + silence).astype(dtype))
    torch.testing.assert_close(actual, waveform(processor, signed / 128))


def test_an_inverted_channel_does_not_cancel_the_voice(processor):
    voice = noise(9000)
    actual = waveform(processor, np.stack([voice, -voice]))
    torch.testing.assert_close(actual, waveform(processor, voice))


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 96000])
@pytest.mark.parametrize("layout", ["mono", "channels first", "channels last", "int16"])
def test_resampling_is_librosas(processor, rate, layout):
    audio = np.random.default_rng(0).integers(-9000, 9000, (2, 2 * rate), np.int16)
    mono = librosa.to_mono(audio / 32768)
    given = {
        "mono": mono,
        "channels first": audio / 32768,
        "channels last": audio.T / 32768,
        "int16": audio,
    }[layout]
    # Unless told not to, librosa pads to a length that it rounds up.
    expected = librosa.resample(mono, orig_sr=rate, target_sr=RATE, fix=False)
    expected = waveform(processor, expected)
    actual = waveform(processor, (given, rate))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("prompt", "audios", "cause"),
    [
        (MARK, [np.zeros(0)], "no samples"),
        (MARK, [np.array([0, np.nan, 0])], "not finite"),
        (MARK, [(np.array([0, -np.inf] * 999), 8000)], "not finite"),
        (MARK, [(np.ones(10**6), 1)], "limit of 3660 s"),
        (MARK * 2, [noise(9)], "2 times, for 1 recordings"),
        ("no marker", [noise(9)], "0 times, for 1 recordings"),
    ],
)
def test_bad_input_is_named(processor, prompt, audios, cause):
    with pytest.raises(VLLMValidationError, match=cause):
        process(processor, prompt, audios)


@pytest.mark.parametrize(
    ("settings", "stored", "samples", "setting"),
    [
        ({}, None, 3660 * RATE, "chunk_length"),
        ({}, 90, 90 * RATE, "chunk_length"),
        ({"mm_processor_kwargs": {"chunk_length": 45}}, 90, 45 * RATE, "chunk_length"),
        ({"max_model_len": 1024}, None, (1024 - 128) * HOP, "--max-model-len"),
        (
            {"limit_mm_per_prompt": {"audio": {"count": 2, "length": 50_001}}},
            None,
            50_001,
            "--limit-mm-per-prompt",
        ),
    ],
)
def test_what_is_profiled_is_the_longest_item_that_is_accepted(
    small_checkpoint, tmp_path, settings, stored, samples, setting
):
    folder = shutil.copytree(small_checkpoint, tmp_path / "model")
    if stored:
        config = json.loads((folder / "processor_config.json").read_text())
        config["feature_extractor"]["chunk_length"] = stored
        (folder / "processor_config.json").write_text(json.dumps(config))
    processor = processor_for(folder, **settings)

    profiled = min(samples, 60 * RATE)
    dummy = processor.get_dummy_mm_inputs({"audio": 1})
    (item,) = dummy["mm_kwargs"]["audio"]
    assert len(item["input_values"].data) == profiled
    context = processor.info.ctx.model_config.max_model_len
    budget = processor.info.get_mm_max_tokens_per_item(context, {"audio": 1})
    assert budget["audio"] == dummy["mm_placeholders"]["audio"][0].length
    assert budget["audio"] == -(-profiled // HOP)

    raised = {"hf_processor_mm_kwargs": {"chunk_length": 10**6}}
    with pytest.raises(VLLMValidationError, match=f"limit is.*{setting}"):
        process(processor, MARK, [np.zeros(samples + 1, np.float32)], **raised)


def test_embeddings_are_refused(small_checkpoint):
    processor = processor_for(small_checkpoint, enable_mm_embeds=True)
    with pytest.raises(VLLMValidationError, match="not embeddings"):
        process(processor, MARK, torch.zeros(1, 3, 128))


def test_limit_follows_a_context_that_shrank_to_fit(small_checkpoint):
    processor = processor_for(small_checkpoint)
    assert len(waveform(processor, noise(100 * HOP))) == 100 * HOP
    processor.info.ctx.model_config.max_model_len = 200
    with pytest.raises(VLLMValidationError, match="--max-model-len"):
        waveform(processor, noise(100 * HOP))
