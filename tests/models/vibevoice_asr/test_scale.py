# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Parallel serving, LoRA, quantised decoders and speculation."""

import copy
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import regex as re

from vllm.config import ModelConfig
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.parser import (
    VibeVoiceAsrSegmentParser,
)
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.model_loader.utils import configure_quant_config
from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.model_executor.models.vibevoice_asr.model import (
    VibeVoiceAsrForConditionalGeneration,
)

from . import reference
from .adapters import save_adapter
from .audio import HOP, RATE, encode, sound, user
from .meta_model import meta_model
from .server import SMALL, needs_two_devices, serve
from .test_parity import chat, largest_error

FLAGS = [*SMALL, "--dtype=float32", "--max-model-len=1024"]
# The first has fewer frames than there are ranks, and the last is two items.
AUDIOS = [sound(n, seed=n) for n in (900, 5 * HOP + 1, RATE, 531 * HOP)]


def assert_equals_single_process(parallel, single):
    requests = [[user(audio)] for audio in AUDIOS] + [[user(*reversed(AUDIOS[:3]))]]
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda messages: chat(parallel, messages), requests))
    for answer, messages in zip(answers, requests):
        actual, expected = answer.choices[0], chat(single, messages).choices[0]
        assert actual.token_ids == expected.token_ids
        assert [step.logprob for step in actual.logprobs.content] == pytest.approx(
            [step.logprob for step in expected.logprobs.content], abs=1e-4
        )


@pytest.mark.slow_test
@needs_two_devices
def test_pipeline_parallel(hf_checkpoint, server):
    with serve(hf_checkpoint, *FLAGS, "--pipeline-parallel-size=2") as parallel:
        assert_equals_single_process(parallel, server)


@pytest.mark.slow_test
@needs_two_devices
def test_data_parallel(hf_checkpoint, server):
    # On a CPU, each rank wants a NUMA node of its own.
    env = {
        "VLLM_CPU_SIM_MULTI_NUMA": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "auto",
        "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    }
    flags = ["--data-parallel-size=2", "--api-server-count=1"]
    with serve(hf_checkpoint, *FLAGS, *flags, env=env) as parallel:
        assert_equals_single_process(parallel, server)
        metrics = httpx.get(f"{parallel.url}/metrics").text
    assert len(re.findall(r"^vllm:prompt_tokens_total\S+ [1-9]", metrics, re.M)) == 2


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, reference_model):
    """A folder as Microsoft's fine-tuning script saves it, and the merged model."""
    folder = tmp_path_factory.mktemp("lora")
    return folder, save_adapter(copy.deepcopy(reference_model), folder)


@pytest.mark.slow_test
@needs_two_devices
class TestTensorParallelWithLoRA:
    @pytest.fixture(scope="class")
    def parallel(self, hub, adapter):
        with serve(
            "microsoft/VibeVoice-ASR",
            *FLAGS,
            "--tensor-parallel-size=2",
            "--mm-encoder-tp-mode=data",
            "--enable-lora",
            f"--lora-modules=at-start={adapter[0]}",
            env={**hub, "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"},
        ) as parallel:
            body = {"lora_name": "at-run-time", "lora_path": str(adapter[0])}
            url = f"{parallel.url}/v1/load_lora_adapter"
            httpx.post(url, json=body, timeout=60).raise_for_status()
            yield parallel

    def test_ranks_share_even_one_recording(self, parallel, server):
        assert_equals_single_process(parallel, server)

    @pytest.mark.parametrize("name", ["at-start", "at-run-time"])
    def test_adapter_equals_merged_weights(
        self, parallel, adapter, reference_model, tokenizer, name
    ):
        audio, merged = AUDIOS[2], adapter[1]
        answer = chat(parallel, [user(audio)], model=name)
        assert largest_error(answer, merged, audio) < 1e-3
        assert largest_error(answer, reference_model, audio) > 0.1

        ids = answer.choices[0].token_ids
        rows = reference.logprobs(merged, answer.prompt_token_ids, ids, [audio])
        parser = VibeVoiceAsrSegmentParser(1)
        parser.feed(tokenizer.decode(rows.argmax(-1), skip_special_tokens=True))
        tuned, base = (
            parallel.client.audio.transcriptions.create(
                model=model, file=encode(audio), extra_body={"max_completion_tokens": 6}
            ).text.partition(" [Not transcribed")[0]
            for model in (name, "microsoft/VibeVoice-ASR")
        )
        assert tuned == parser.finish()[-1].text != base


@pytest.mark.parametrize(
    "stored",
    [
        ["lm_head", "model.language_model.layers.0.mlp", "model.acoustic_tokenizer"],
        ["language_model.lm_head", "language_model.model.layers.0.mlp"],
    ],
    ids=["original", "hf"],
)
@pytest.mark.parametrize(
    ("method", "key", "settings"),
    [
        (
            "awq",
            "modules_to_not_convert",
            {"bits": 4, "group_size": 128, "zero_point": 1},
        ),
        ("fp8", "ignored_layers", {"activation_scheme": "dynamic"}),
    ],
)
def test_quantisation_config_names_our_layers(stored, method, key, settings):
    config = get_quantization_config(method).from_config(
        {"quant_method": method, key: stored, **settings}
    )
    configure_quant_config(config, VibeVoiceAsrForConditionalGeneration)
    skipped = getattr(config, key)
    assert skipped[:2] == [
        "language_model.lm_head",
        "language_model.model.layers.0.mlp",
    ]
    assert config.packed_modules_mapping["qkv_proj"] == ["q_proj", "k_proj", "v_proj"]


@pytest.fixture(scope="module")
def model(hf_checkpoint):
    with meta_model(ModelConfig(str(hf_checkpoint))) as model:
        pass
    return model


def quantised_layers(model, targets, ignore):
    """The decoder's layers to which a compressed-tensors config gives a scheme."""
    weights = {"num_bits": 4, "strategy": "group", "group_size": 128}
    config = get_quantization_config("compressed-tensors").from_config(
        {
            "format": "pack-quantized",
            "config_groups": {"group": {"targets": targets, "weights": weights}},
            "ignore": ignore,
        }
    )
    configure_quant_config(config, type(model))
    return {
        name.removeprefix("language_model.").removeprefix("model.layers.")
        for name, layer in model.named_modules()
        if (isinstance(layer, LinearBase) or name.endswith("lm_head"))
        and config.get_scheme_dict(layer, name)
    }


@pytest.mark.parametrize(
    ("first_mlp", "head"),
    [
        # The original layout, and the -HF one in memory.
        (r"re:^model\.language_model\.layers\.0\.mlp\..*", "re:^lm_head$"),
        ("re:model.language_model.layers.0.mlp.*", "re:lm_head$"),
        (r"re:model\.language_model.*\.0\.mlp\.(gate|up|down)_proj$", "re:.*lm_head"),
        (r"re:.*model\.language_model\.layers\.0\.mlp", "re:lm_head"),
        (r"re:.*language_model\.layers\.0\.mlp", r"re:model\.lm_head"),
        # The -HF layout as it is stored, without and with its outer module.
        (r"re:^language_model\.model\.layers\.0\.mlp", r"re:language_model\.lm_head"),
        (
            r"re:model\.language_model\.model\.layers\.0\.mlp",
            r"re:model\.language_model\.lm_head",
        ),
    ],
)
def test_compressed_tensors_patterns_meet_our_layers(model, first_mlp, head):
    named = {"0.mlp.gate_up_proj", "0.mlp.down_proj", "lm_head"}
    assert quantised_layers(model, [first_mlp, head], []) == named

    everything = quantised_layers(model, ["re:.*"], [])
    assert len(everything) == 9
    ignore = [r"re:model\.acoustic_tokenizer.*", "re:.*_connector.*", first_mlp]
    assert quantised_layers(model, ["re:.*"], [*ignore, head]) == everything - named


def test_compressed_tensors_usual_recipe_leaves_the_head(model):
    ignore = ["lm_head", "model.language_model.layers.1.mlp.down_proj"]
    left = quantised_layers(model, ["re:.*"], []) - quantised_layers(
        model, ["Linear"], ignore
    )
    assert left == {"lm_head", "1.mlp.down_proj"}


def test_eagle3_gets_the_decoders_hidden_states(model):
    assert supports_eagle3(model)
    model.set_aux_hidden_state_layers((0, 1))
    assert model.language_model.model.aux_hidden_state_layers == (0, 1)


@pytest.mark.parametrize("tensor", ["qweight", "qzeros", "scales", "weight_scale"])
def test_quantised_tensors_go_to_the_decoder(tensor):
    mapper = VibeVoiceAsrForConditionalGeneration.hf_to_vllm_mapper
    name = f"layers.3.mlp.up_proj.{tensor}"
    for prefix in ("model.language_model.", "language_model.model."):
        assert mapper.map_name(prefix + name) == f"language_model.model.{name}"
