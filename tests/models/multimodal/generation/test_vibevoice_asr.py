# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR generates what Transformers does."""

import os

import huggingface_hub
import pytest
from transformers import AutoModelForSeq2SeqLM

from vllm.assets.audio import AudioAsset
from vllm.multimodal.audio import AudioResampler

from ...utils import check_logprobs_close
from ...vibevoice_asr.small import MARK, RATE, noise, prompt, sentence
from ...vibevoice_asr.small import small_checkpoint as small_checkpoint

# Transformers reads only this layout.
HF_MODEL = "microsoft/VibeVoice-ASR-HF"
NUM_LOGPROBS = 10


@pytest.fixture(autouse=True)
def spawn_the_engine(monkeypatch):
    """A fork can hang once torch has run threads in this process."""
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")


def run_test(hf_runner, vllm_runner, model, hf_model, audios, dtype, tokens, **engine):
    """Each recording alone, with and without hotwords."""
    prompts = [prompt(MARK + sentence(c)) for c in (None, "Mary") for _ in audios]
    audios = [(audio, RATE) for audio in audios] * 2
    with vllm_runner(
        model, dtype=dtype, max_model_len=2048, enforce_eager=True, **engine
    ) as runner:
        ours = runner.generate_greedy_logprobs(
            prompts, tokens, NUM_LOGPROBS, audios=audios
        )

    with hf_runner(hf_model, dtype=dtype, auto_cls=AutoModelForSeq2SeqLM) as runner:
        # As vLLM does, leave out the noise that the reference adds to the latents.
        runner.model.config.acoustic_tokenizer_encoder_config.vae_std = 0.0
        ends = runner.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
        theirs = runner.generate_greedy_logprobs_limit(
            prompts, tokens, NUM_LOGPROBS, audios=audios, eos_token_id=ends
        )

    check_logprobs_close(
        outputs_0_lst=theirs, outputs_1_lst=ours, name_0="hf", name_1="vllm"
    )
    return ours, theirs


@pytest.mark.parametrize("model", ["microsoft/VibeVoice-ASR", HF_MODEL])
def test_models(hf_runner, vllm_runner, model):
    # Only vLLM's CI fetches 17 GB unasked.
    for repo in {model, HF_MODEL}:
        index = "model.safetensors.index.json"
        is_cached = isinstance(huggingface_hub.try_to_load_from_cache(repo, index), str)
        if not (is_cached or os.getenv("BUILDKITE")):
            pytest.skip(f"It needs the weights. Run `hf download {repo}`")

    resampler = AudioResampler(target_sr=RATE)
    assets = map(AudioAsset, ["mary_had_lamb", "winning_call"])
    clips = (asset.audio_and_sample_rate for asset in assets)
    audios = [resampler.resample(audio, orig_sr=rate) for audio, rate in clips]
    run_test(hf_runner, vllm_runner, model, HF_MODEL, audios, "bfloat16", 128)


@pytest.mark.slow_test
def test_random_weights(hf_runner, vllm_runner, small_checkpoint):
    # Under a frame, a ragged end, and two items.
    audios = [noise(n, seed=n) for n in (1000, 2 * RATE + 1, 61 * RATE)]
    model = str(small_checkpoint)
    engine = {"gpu_memory_utilization": 0.15, "kv_cache_memory_bytes": 2**27}
    ours, theirs = run_test(
        hf_runner, vllm_runner, model, model, audios, "float32", 8, **engine
    )

    assert len({tuple(ids) for ids, *_ in theirs}) >= len(audios)
    for (ids, _, steps), (hf_ids, _, hf_steps) in zip(ours, theirs, strict=True):
        assert ids == hf_ids
        for token, step, hf_step in zip(ids, steps, hf_steps, strict=True):
            assert step[token].logprob == pytest.approx(hf_step[token], abs=1e-3)
