# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Passes, windows and jobs are planned for a dense meeting, at 640 tokens a minute."""

from types import SimpleNamespace

import pytest

from benchmarks.vibevoice_asr.harness import answers, sized
from vllm.config import ModelConfig
from vllm.entrypoints.speech_to_text.segments.adapters import make_source
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr import (
    VibeVoiceAsrAdapter,
)

from . import reference
from .audio import RATE, encode, sound, user
from .server import SMALL, serve

L4_TOKENS = 48_600
# 450 of audio, and 640 of transcript.
DENSE_MINUTE = 1090
SECONDS = 90
SEGMENTS = answers.make_segments(SECONDS, tokens_per_minute=answers.DENSE)


def source_with(published_hf, tokens):
    """The real model's, on a device whose cache holds so many tokens."""
    config = SimpleNamespace(
        model_config=ModelConfig(str(published_hf), max_model_len=tokens),
        cache_config=SimpleNamespace(kv_cache_size_tokens=tokens),
        scheduler_config=SimpleNamespace(max_num_seqs=256),
        parallel_config=SimpleNamespace(data_parallel_size=1, _api_process_count=1),
        speculative_config=None,
    )
    return make_source(config, None)


@pytest.mark.parametrize(
    ("tokens", "minutes"), [(L4_TOKENS, 44.5), (65_536, 60), (131_072, 61)]
)
def test_the_longest_pass_has_room_for_a_dense_meeting(published_hf, tokens, minutes):
    seconds = source_with(published_hf, tokens).longest_pass_s()
    assert seconds / 60 == pytest.approx(minutes, abs=0.1)


def test_dense_windows_fit_the_cache_together(published_hf):
    source = source_with(published_hf, L4_TOKENS)
    assert source.parallel_windows(300) == L4_TOKENS // (5 * DENSE_MINUTE) == 8
    # Jobs take half of this.
    assert source.capacity()[0] / 60 == pytest.approx(L4_TOKENS / DENSE_MINUTE)


@pytest.mark.parametrize("seconds", [1, 15, 300, 3600])
def test_a_dense_answer_takes_under_half_of_its_budget(published_hf, seconds):
    adapter = VibeVoiceAsrAdapter(ModelConfig(str(published_hf)))
    answer = answers.make_answer(seconds, tokens_per_minute=answers.DENSE)
    assert len(adapter.tokenizer.encode(answer)) < adapter.ample_tokens(seconds) / 2


def test_chat_may_write_more_than_the_checkpoints_32768_tokens(published_hf):
    defaults = ModelConfig(str(published_hf)).get_diff_sampling_param()
    assert defaults["max_tokens"] > 61 * answers.DENSE > 32_768


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """Writes `SEGMENTS`, in a context that is only just large enough."""
    model = sized.tiny(SEGMENTS)
    model.save(folder := tmp_path_factory.mktemp("dense"))
    text = model.tokenizer.encode(reference.trained_prompt(1))
    context = len(text) + SECONDS * DENSE_MINUTE // 60 + 10
    flags = ["--served-model-name=m", f"--max-model-len={context}"]
    env = {"VLLM_TRANSCRIPTION_VOICE_MODEL": ""}
    with serve(folder, *SMALL, "--dtype=float32", *flags, env=env) as server:
        yield server


def transcribe(server, seconds):
    """The answer, and how many windows and tokens it took."""
    names = "vllm:transcription_windows_total", "vllm:generation_tokens_total"
    before = list(map(server.metric, names))
    answer = server.client.audio.transcriptions.with_raw_response.create(
        model="m",
        file=encode(sound(seconds * RATE)),
        response_format="diarized_json",
    ).http_response.json()
    assert answer["finish_reason"] == "stop"
    return answer, *(server.metric(n) - count for n, count in zip(names, before))


@pytest.mark.slow_test
def test_a_dense_meeting_takes_one_pass(tight):
    answer, windows, tokens = transcribe(tight, SECONDS)
    assert (windows, answer["warnings"]) == (1, [])
    assert [(s["start"], s["end"], s["text"]) for s in answer["segments"]] == [
        (s.start, s.end, s.text) for s in SEGMENTS
    ]
    assert tokens == pytest.approx(SECONDS * answers.DENSE / 60, abs=3)


@pytest.mark.slow_test
def test_a_slightly_longer_one_is_cut_into_windows(tight):
    _, windows, _ = transcribe(tight, SECONDS + 3)
    assert windows == 3


@pytest.mark.slow_test
def test_chat_says_that_a_longer_one_broke_off(tight):
    chat = tight.client.chat.completions.create(
        model="m", messages=[user(sound(2 * SECONDS * RATE))]
    )
    assert chat.choices[0].finish_reason == "length"
