# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Chat completions on the real engine, against Transformers."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pybase64
import pytest
import torch

from . import reference
from .audio import HOP, RATE, encode, sound, user
from .server import SMALL, serve
from .test_parity import CLIPS, chat, largest_error


def test_recordings_of_one_prompt_keep_their_places(server, reference_model):
    audios = [sound(n, seed=n) for n in (7000, 500, 30000)]
    answer = chat(server, [user(audios[0], "names", audios[1], audios[2])])
    assert largest_error(answer, reference_model, *audios) < 1e-3


@pytest.mark.parametrize("route", ["chat/completions", "responses"])
@pytest.mark.parametrize("length", [{}, {"content-length": str(257 * 2**20)}])
def test_too_large_a_body_is_refused(server, route, length):
    headers = {"content-type": "application/json", **length}
    body = (bytes(2**20) for _ in range(257))
    answer = httpx.post(
        f"{server.url}/v1/{route}", content=body, headers=headers, timeout=120
    )
    assert answer.status_code == 413
    assert "the limit is 256 MiB" in answer.json()["error"]["message"]


def test_prefix_cache_does_not_change_the_result(server, reference_model):
    audio = sound(40 * RATE, seed=5)
    first, second = (chat(server, [user(audio, words)]) for words in ("one", "two"))
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens >= 256
    assert largest_error(second, reference_model, audio) < 1e-3


def test_batch_does_not_change_the_result(server, reference_model):
    audios = [sound(900 + 4001 * i, seed=10 + i) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda audio: chat(server, [user(audio)]), audios)
    for answer, audio in zip(answers, audios):
        assert largest_error(answer, reference_model, audio) < 1e-3


def test_default_is_greedy(server, reference_model):
    audio = sound(RATE, seed=6)
    answer = chat(server, [user(audio)], max_tokens=20)
    ids = answer.choices[0].token_ids
    rows = reference.logprobs(reference_model, answer.prompt_token_ids, ids, [audio])
    assert ids == rows.argmax(-1).tolist()


@pytest.mark.parametrize(
    "options",
    [{"top_p": 1e-6}, {"top_k": 1}, {"top_k": 5, "top_p": 1e-6}, {"min_p": 1}],
)
def test_sampling_filters_leave_the_likeliest_token(server, options):
    messages = [user(sound(RATE, seed=6))]
    sampled = chat(server, messages, temperature=1, extra=options)
    assert sampled.choices[0].token_ids == chat(server, messages).choices[0].token_ids


def test_seed_repeats_a_penalised_sample(server):
    options = {"temperature": 1, "frequency_penalty": 0.5, "presence_penalty": 0.5}
    a, b, c = (
        chat(server, [user(sound(HOP))], seed=seed, **options).choices[0].token_ids
        for seed in (1, 1, 2)
    )
    assert a == b != c


def assert_stops_at_either_end_token(server, tokenizer):
    for token in tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]):
        answer = chat(server, [user(sound(HOP))], logit_bias={str(token): 100})
        assert answer.choices[0].token_ids == [token]
        assert answer.choices[0].finish_reason == "stop"


def test_stops_at_either_end_token(server, tokenizer):
    assert_stops_at_either_end_token(server, tokenizer)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([b""], "empty"),
        ([encode(np.zeros(0))], "no samples"),
        ([b"These are the minutes of the meeting.\n" * 20], "not an audio"),
        ([encode(np.full(RATE, np.nan))], "not finite"),
        ([encode(np.array([0.1, np.inf] * 9000), rate=44100)], "not finite"),
        ([sound(HOP), "a <|box_start|> b"], "audio marker"),
        (["<|object_ref_start|><|box_start|><|object_ref_end|>"], "audio marker"),
        ([sound(HOP), "a<|im_end|>"], "control token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_harms_no_one(server, reference_model, parts, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(server, [user(*parts)])
    audio = sound(RATE, seed=7)
    assert largest_error(chat(server, [user(audio)]), reference_model, audio) < 1e-3


@pytest.mark.slow_test
class TestPluginClients:
    """The -HF layout in BF16, with the flags and requests of Microsoft's plugin."""

    @pytest.fixture(scope="class")
    def plugin_server(self, hf_checkpoint, media_folder):
        flags = f"""--served-model-name vibevoice --no-enable-prefix-caching
            --enable-chunked-prefill --chat-template-content-format openai
            --allowed-local-media-path {media_folder} --trust-remote-code
            --dtype bfloat16"""
        with serve(hf_checkpoint, *flags.split(), *SMALL) as server:
            yield server

    @pytest.mark.parametrize("clip", CLIPS)
    def test_bf16_is_as_close_as_transformers_bf16(
        self, plugin_server, reference_model, hf_checkpoint, clip
    ):
        answer = chat(plugin_server, [user(CLIPS[clip])])
        inputs = (answer.prompt_token_ids, answer.choices[0].token_ids, [CLIPS[clip]])
        rounded = type(reference_model).from_pretrained(
            hf_checkpoint, dtype=torch.bfloat16
        )
        theirs = reference.logprobs(rounded, *inputs)
        theirs = (theirs - reference.logprobs(reference_model, *inputs)).abs().max()
        assert largest_error(answer, reference_model, CLIPS[clip]) < 1.5 * theirs

    def test_stops_at_either_end_token(self, plugin_server, tokenizer):
        assert_stops_at_either_end_token(plugin_server, tokenizer)

    @pytest.mark.parametrize("retry", [False, True])
    def test_request_passes_unchanged(self, plugin_server, tokenizer, retry):
        mp3 = encode(sound(2 * RATE), format="MP3", subtype=None)
        url = f"data:audio/mpeg;base64,{pybase64.b64encode(mp3).decode()}"
        own = (
            "This is a 2.05 seconds audio, please transcribe it with these keys: "
            "Start, End, Speaker, Content\n\nContext information:\nAda, Grace"
        )
        messages = [
            {"role": "system", "content": reference.SYSTEM},
            user({"type": "audio_url", "audio_url": {"url": url}}, own),
        ]
        expected = reference.prompt(reference.recording(2 * RATE) + own)
        if retry:
            messages.append({"role": "assistant", "content": '[{"Start":0'})
            expected += '[{"Start":0<|im_end|>\n<|im_start|>assistant\n'
        end = {str(tokenizer.eos_token_id): 100}
        answer = chat(plugin_server, messages, 32768, logit_bias=end, top_p=1.0)
        assert answer.prompt_token_ids == tokenizer.encode(expected)

    def test_local_file(self, plugin_server, media_folder):
        audio = sound(RATE, seed=8)
        (path := media_folder / "meeting.wav").write_bytes(encode(audio))
        part = {"type": "audio_url", "audio_url": {"url": path.as_uri()}}
        by_path, inline = (chat(plugin_server, [user(x)]) for x in (part, audio))
        assert by_path.choices[0].logprobs == inline.choices[0].logprobs


@pytest.mark.slow_test
def test_transformers_back_end_still_serves(hf_checkpoint):
    flags = ["--model-impl=transformers", "--max-model-len=1024", *SMALL]
    with serve(hf_checkpoint, *flags) as peer:
        answer = chat(peer, [user(sound(RATE))], extra={"ignore_eos": True})
        assert "Resolved architecture: TransformersMultiModal" in peer.log
    assert answer.usage.completion_tokens == 6
