# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The Streaming model in the real engine, against a plain loop over Transformers."""

import copy
from contextlib import aclosing, contextmanager

import numpy as np
import pytest
import torch

from benchmarks.vibevoice_asr.harness import streaming
from vllm import AsyncEngineArgs, SamplingParams
from vllm.entrypoints.speech_to_text.segments.decoding.engine import Engine
from vllm.entrypoints.speech_to_text.segments.live import LiveSessions
from vllm.entrypoints.speech_to_text.segments.live.context import LiveContext
from vllm.lora.request import LoRARequest
from vllm.v1.engine.async_llm import AsyncLLM

from . import checkpoints
from .adapters import save_adapter
from .server import CPU_ENV, needs_two_devices

pytestmark = [pytest.mark.slow_test, pytest.mark.asyncio]

# How each window is made to end, and after how many tokens. None runs to the cap.
ENDINGS = [
    (streaming.CHUNK_END, 5),
    (streaming.END_OF_TEXT, 3),
    (None, streaming.MAX_TOKENS + 1),
    (streaming.CHUNK_END, 0),
    (streaming.END_OF_TEXT, 4),
]
# The last two windows are short, and the audio is far from any normal loudness.
SAMPLES = 4 * streaming.STRIDE + 5000
AUDIO = np.random.default_rng(0).normal(0, 0.3, SAMPLES).astype(np.float32)


@pytest.fixture(scope="module")
def tokenizer():
    return streaming.small_tokenizer()


@pytest.fixture(scope="module")
def model(tokenizer):
    return checkpoints.random_model(tokenizer)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, model, tokenizer):
    return streaming.save(model, tokenizer, tmp_path_factory.mktemp("streaming"))


@contextmanager
def async_llm(folder, **settings):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**CPU_ENV, "TORCHDYNAMO_DISABLE": "1"}.items():
            patch.setenv(name, value)
        if any("parallel" in name for name in settings):
            patch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
        settings |= {"enforce_eager": True, "gpu_memory_utilization": 0.15}
        arguments = AsyncEngineArgs(str(folder), dtype="float32", **settings)
        llm = AsyncLLM.from_engine_args(arguments)
        try:
            yield llm
        finally:
            llm.shutdown()


async def decode(llm, tokenizer, resumes, **options):
    """Each window's text tokens, and the log-probabilities of what was sampled."""
    steps = []

    async def recorded(prompt, params, request_id, rank=None):
        async with aclosing(llm.generate(prompt, params, request_id, **options)) as all:
            async for output in all:
                steps.extend(output.outputs[0].logprobs)
                yield output

    live = LiveSessions.of(llm)
    engine = Engine("a", llm.renderer, recorded, resume=recorded if resumes else None)
    context = LiveContext(engine, live.format, live.limits)
    context.header = live.format.get_header("", "Ada, Grace")
    cutter, windows = live.make_cutter(), []
    parts = cutter.push(AUDIO) + cutter.flush()
    for part, (stop, count) in zip(parts, ENDINGS, strict=True):
        bias = {tokenizer.convert_tokens_to_ids(stop): 100} if stop else None
        params = SamplingParams(
            temperature=0,
            max_tokens=None,
            min_tokens=count,
            logit_bias=bias,
            logprobs=3,
        )
        windows.append((await context.decode(part.audio, params), steps.copy()))
        steps.clear()
    await context.drop()
    return windows


def largest_error(windows, model, tokenizer, follow=False):
    """`follow` gives the reference our tokens, instead of checking them."""
    stops = tokenizer.convert_tokens_to_ids(
        [streaming.CHUNK_END, streaming.END_OF_TEXT]
    )

    def choose(number, step, row):
        stop, count = ENDINGS[number]
        if step == count:
            return tokenizer.convert_tokens_to_ids(stop)
        if follow:
            return windows[number][0][step]
        return int(row.index_fill(0, torch.tensor(stops), -torch.inf).argmax())

    errors = []
    expected = streaming.decode_windows(model, tokenizer, AUDIO, "Ada,Grace", choose)
    for (tokens, steps), (right, rows) in zip(windows, expected, strict=True):
        assert tokens == right
        for step, row in zip(steps, rows, strict=True):
            errors += [abs(row[id] - top.logprob) for id, top in step.items()]
    return max(errors)


async def test_every_ending_leaves_the_references_sequence(
    checkpoint, model, tokenizer
):
    with async_llm(checkpoint, max_num_batched_tokens=48, max_num_seqs=4) as llm:
        assert {*await llm.get_supported_tasks()} == {"transcription", "realtime"}
        for resumes in (True, False):
            windows = await decode(llm, tokenizer, resumes)
            assert [len(tokens) for tokens, _ in windows] == [5, 3, 256, 0, 4]
            assert largest_error(windows, model, tokenizer) < 1e-3


@needs_two_devices
async def test_pipeline_parallel(checkpoint, model, tokenizer):
    with async_llm(checkpoint, pipeline_parallel_size=2) as llm:
        windows = await decode(llm, tokenizer, True)
    assert largest_error(windows, model, tokenizer) < 1e-3


@needs_two_devices
async def test_adapter_on_two_tensor_ranks(checkpoint, model, tokenizer, tmp_path):
    merged = save_adapter(copy.deepcopy(model), tmp_path)
    settings = {"tensor_parallel_size": 2, "mm_encoder_tp_mode": "data"}
    with async_llm(checkpoint, enable_lora=True, **settings) as llm:
        adapter = LoRARequest("tuned", 1, str(tmp_path))
        windows = await decode(llm, tokenizer, True, lora_request=adapter)
    assert largest_error(windows, merged, tokenizer) < 1e-3
    assert largest_error(windows, model, tokenizer, follow=True) > 0.1
