# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The published Streaming checkpoints: their configs, tensors and prompt."""

import json
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from vllm.config import ModelConfig
from vllm.entrypoints.speech_to_text.segments.live.context import ContextLimits
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces_live import Turn

from . import published
from .meta_model import meta_model, meta_tensors

# fmt: off
HEADER = [
    2610, 525, 264, 10950, 17847, 429, 1356, 55136, 7699, 1946, 1119, 1467, 2550, 13,
    5209, 1356, 3114, 279, 2701, 6136, 3530, 4269, 11307, 448, 1493, 6894, 25, 18601,
    11, 2213, 198,
]
# What the 7B writes for the first window of Kennedy's "And so, my fellow Americans".
FIRST_WINDOW = [715, 29073, 220, 15, 25, 3036, 773, 11, 847, 12357, 8877, 11, 220]
# fmt: on
DECODER_1_5B = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "max_position_embeddings": 65536,
    "tie_word_embeddings": True,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, published_hf):
    """The 7B's configs, and Qwen's tokenizer with the 7B's added tokens."""
    names = ["config.json", "preprocessor_config.json", "added_tokens.json"]
    folder = tmp_path_factory.mktemp("streaming-7b")
    published.copy_files("VibeVoice-ASR-Streaming-7B", names, folder)
    added = json.loads((folder / "added_tokens.json").read_text())
    tokenizer = AutoTokenizer.from_pretrained(published_hf)
    tokenizer.add_tokens(sorted(added.keys() - tokenizer.get_vocab(), key=added.get))
    tokenizer.save_pretrained(folder)
    # Microsoft's code saves the name of its own class, which Transformers lacks.
    edit(folder / "tokenizer_config.json", tokenizer_class="VibeVoiceASRTextTokenizer")
    return folder


def edit(path, section=None, **changes):
    settings = json.loads(path.read_text())
    (settings[section] if section else settings).update(changes)
    path.write_text(json.dumps(settings))


@pytest.fixture(scope="module")
def config(folder):
    return ModelConfig(str(folder))


@pytest.fixture(scope="module")
def format(config):
    return get_model_cls(config).get_live_format(config)


def test_the_prompt_has_the_published_ids(format):
    assert format.get_header("", "") == HEADER
    assert format.window_token_ids == [151646, 151648, 151647]
    assert format.stop_token_ids == [151665, 151643]
    assert (format.window_samples, format.hop_samples) == (83200, 70400)


def test_the_published_answer_is_read_and_written_back(format):
    text, unfinished = format.decode(FIRST_WINDOW)
    turns = format.parse(text, 3)
    assert (turns, unfinished) == ([Turn(0, " And so, my fellow Americans, ")], [])
    assert format.encode(turns, None) == FIRST_WINDOW


def test_hotwords_are_tokenized_with_the_whole_prompt(format, published_hf):
    tokenizer = AutoTokenizer.from_pretrained(published_hf)
    text = tokenizer.decode(HEADER[:-1]) + " and extra info: Ada,微软.\n"
    assert format.get_header("", " Ada,  微软.") == tokenizer.encode(text)


@pytest.mark.parametrize(
    "text", ["<|text_chunk_end|>", "<|box_start|>", "<|endoftext|>", "a\nb", "\ud83d"]
)
def test_hotwords_stay_text(format, text):
    ids = format.get_header("", text)
    assert max(ids) < 151643
    written, _ = format.decode(ids[:-1])
    assert "\n" not in written
    assert text.rstrip("|>").replace("\n", " ").replace("\ud83d", "") in written


def test_eight_minutes_fit_a_session(format, config):
    limits = ContextLimits.of(format, config)
    assert limits.windows == 164
    assert 8 * 815 < limits.tokens < 9000


@pytest.mark.parametrize("size", ["7B", "1.5B", "1.5B without a head"])
def test_every_tensor_loads(folder, tmp_path, size):
    shapes = published.weight_shapes("VibeVoice-ASR")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    if size != "7B":
        edit(tmp_path / "config.json", "decoder_config", **DECODER_1_5B)
        smaller = {3584: 1536, 18944: 8960, 152064: 151936, 512: 256}
        shapes |= {
            name: [smaller.get(length, length) for length in shape]
            for name, shape in shapes.items()
            if "_tokenizer." not in name
        }
    if "without" in size:
        del shapes["lm_head.weight"]
    config = ModelConfig(str(tmp_path))
    assert config.dtype == torch.bfloat16
    with meta_model(config) as model:
        loaded = model.load_weights(meta_tensors(shapes))
    assert type(model).__name__ == "VibeVoiceAsrStreamingForConditionalGeneration"
    assert loaded >= dict(model.named_parameters()).keys()


def test_the_first_models_tokenizer_is_refused(folder, published_hf):
    with pytest.raises(ValueError, match=r"lacks <\|text_chunk_end\|>"):
        ModelConfig(str(folder), tokenizer=str(published_hf))


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"max_model_len": 512}, "--max-model-len"),
        ({"limit_mm_per_prompt": {"audio": 1}}, "--limit-mm-per-prompt"),
    ],
)
def test_settings_that_leave_no_room_for_a_session(folder, format, settings, flag):
    with pytest.raises(ValueError, match=flag):
        ContextLimits.of(format, ModelConfig(str(folder), **settings))
