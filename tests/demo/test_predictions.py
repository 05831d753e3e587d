# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A prediction changes an answer's speed and usage, and nothing else."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from demo import accuracy

from ..models.vibevoice_asr.server import serve
from .adapters import lora_flags
from .conftest import FLAGS
from .realtime import SAMPLE_PATH
from .test_command import files, transcribe

METHOD = '--speculative-config={"method": "prediction", "num_speculative_tokens": 15}'
STEPS = "vllm:iteration_tokens_total_count"
ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"

DRAFTS = {
    "right": lambda answer: answer,
    "other numbers": lambda answer: answer.translate(str.maketrans("1357", "3571")),
    "a piece missing": lambda answer: answer[:60] + answer[90:],
    "backwards": lambda answer: answer[::-1],
    "empty": lambda answer: "",
    "control tokens": lambda answer: answer.replace(",", "<|box_start|><|im_end|>"),
    "beyond the context": lambda answer: "x " * 40_000 + answer,
}


@pytest.fixture(scope="module")
def predicting(miniature, tmp_path_factory):
    """A step has too few tokens to give each sequence a draft of the full width."""
    flags = [*FLAGS, METHOD, "--enable-scale-out"]
    flags += ["--max-num-seqs=16", "--max-num-batched-tokens=128"]
    flags += lora_flags(miniature, tmp_path_factory.mktemp("lora"))
    with serve(miniature, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def clip(clips):
    return clips["turns-5-long"]


def chat(server, clip, prediction=None, **fields):
    fields = {"model": "miniature", "max_tokens": 256} | fields
    if prediction is not None:
        fields["prediction"] = {"type": "content", "content": prediction}
    return server.client.chat.completions.create(
        messages=accuracy.messages(clip), **fields
    )


def text(completion):
    return completion.choices[0].message.content


def counts(usage):
    details = usage.completion_tokens_details
    return details.accepted_prediction_tokens, details.rejected_prediction_tokens


@pytest.mark.parametrize("name", DRAFTS)
def test_no_draft_changes_a_token_or_its_logprob(predicting, server, clip, name):
    (plain,) = chat(server, clip, logprobs=True).choices
    draft = DRAFTS[name](plain.message.content)
    (drafted,) = chat(predicting, clip, draft, logprobs=True).choices
    assert drafted.message == plain.message
    for ours, theirs in zip(
        drafted.logprobs.content, plain.logprobs.content, strict=True
    ):
        assert ours.token == theirs.token
        assert ours.logprob == pytest.approx(theirs.logprob, abs=1e-3)


@pytest.mark.parametrize("route", ["chat", "transcription", "windows"])
def test_the_format_is_drafted_from_the_first_segment(predicting, server, clips, route):
    def ask(server):
        if route == "chat":
            return text(chat(server, clip))
        fields = {"window_seconds": 6} if route == "windows" else {}
        return post(server, clip, **fields).json()

    clip = clips["turns-5-long" if route == "windows" else "turns-3a"]
    before = predicting.metric(ACCEPTED)
    assert ask(predicting) == ask(server)
    # Each segment has three keys before its text, and a start of three tokens or more.
    assert predicting.metric(ACCEPTED) - before >= 6 * len(clip.segments)


def test_a_first_segment_needs_no_history(predicting, clip):
    before = predicting.metric(ACCEPTED)
    assert text(chat(predicting, clip, max_tokens=3)) == '[{"Start":0'
    assert predicting.metric(ACCEPTED) > before


def check_adapter(server, clip):
    """The adapter's answer is the same, whichever of its tokens were drafted."""
    fields = {"model": "tuned", "max_tokens": 24}
    first = text(chat(server, clip, **fields))
    assert first != text(chat(server, clip, max_tokens=24))
    again = chat(server, clip, first, **fields)
    assert text(again) == first and counts(again.usage)[0] > 8


def test_an_adapter_is_served_with_drafts(predicting, clip):
    check_adapter(predicting, clip)


def test_usage_counts_the_drafted_tokens(predicting, server, clip):
    answer = text(chat(server, clip))
    parts = [{"type": "text", "text": piece} for piece in (answer[:9], answer[9:])]
    before = predicting.metric(STEPS)
    usage = chat(predicting, clip, parts).usage
    assert predicting.metric(STEPS) - before < usage.completion_tokens / 5
    accepted, rejected = counts(usage)
    assert accepted > 0.85 * usage.completion_tokens and rejected < 16

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = chat(predicting, clip, answer, **options)
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == answer
    assert counts(last.usage) == (accepted, rejected)

    wrong = DRAFTS["other numbers"](answer)
    assert counts(chat(predicting, clip, wrong).usage)[1] > rejected
    assert counts(chat(predicting, clip, answer, stop='"Speaker":1').usage)[0] > 0
    assert chat(predicting, clip).usage.completion_tokens_details is None


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 1.5, "seed": 3},
        {"frequency_penalty": 1.0},
        {"extra_body": {"bad_words": [',"Speaker":1']}},
        {"extra_body": {"structured_outputs": {"regex": "[^y]{20,90}"}}},
    ],
)
def test_sampling_settings_hold_within_a_draft(predicting, server, clip, fields):
    draft = text(chat(server, clip))
    expected = text(chat(server, clip, **fields))
    assert text(chat(predicting, clip, draft, **fields)) == expected


def test_a_batch_with_and_without_drafts(predicting, clips, answers):
    def ask(numbered):
        number, name = numbered
        draft = [answers[name], None, answers["turns-3a"]][number % 3]
        return text(chat(predicting, clips[name], draft))

    names = [name for name in clips if name.startswith("turns")]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, enumerate(names))) == [answers[n] for n in names]


def test_a_bad_prediction_is_refused_by_name(predicting, clip):
    for prediction in ("x" * 1_000_001, 7, [{"type": "image_url"}]):
        with pytest.raises(openai.BadRequestError, match="prediction"):
            chat(predicting, clip, prediction)


def test_half_a_surrogate_pair_is_only_a_wrong_draft(predicting, server, clip):
    body = {"messages": accuracy.messages(clip), "max_tokens": 256}
    body["prediction"] = {"type": "content", "content": "\ud83d"}
    answer = httpx.post(
        f"{predicting.url}/v1/chat/completions",
        content=json.dumps(body),
        headers={"content-type": "application/json"},
    ).json()
    assert answer["choices"][0]["message"]["content"] == text(chat(server, clip))


def test_a_rendered_request_keeps_its_prediction(predicting):
    body = {"messages": [{"role": "user", "content": "Hi."}]}
    body["prediction"] = {"type": "content", "content": "seven nine"}
    rendered = httpx.post(f"{predicting.url}/v1/chat/completions/render", json=body)
    ids = rendered.json()["sampling_params"]["prediction_token_ids"]
    decoded = httpx.post(f"{predicting.url}/detokenize", json={"tokens": ids})
    assert decoded.json()["prompt"] == "seven nine"


def post(server, clip, format="diarized_json", upload=None, **fields):
    return httpx.post(
        f"{server.url}/v1/audio/transcriptions",
        files={"file": ("clip.flac", clip.audio)} | (upload or {}),
        data={"response_format": format, **fields},
        timeout=None,
    )


def test_a_server_without_the_method_says_so(server, clip):
    assert counts(chat(server, clip, "[{").usage) == (0, 0)
    assert "prediction was ignored" in server.log
    (warning,) = post(server, clip, prediction="Hello.").json()["warnings"]
    assert warning["code"] == "unused_fields"
    assert "--speculative-config" in warning["message"]


@pytest.mark.parametrize("format", ["diarized_json", "text", "srt", "vtt"])
def test_a_transcription_takes_an_earlier_one(predicting, server, clip, format):
    def accepted_with(**fields):
        before = predicting.metric(ACCEPTED)
        assert post(predicting, clip, **fields).json() == expected
        return predicting.metric(ACCEPTED) - before

    expected, earlier = post(server, clip).json(), post(server, clip, format).text
    accepted = accepted_with(prediction=earlier)
    assert accepted > accepted_with() + 10
    saved_on_windows = earlier.replace("\n", "\r\n").encode("utf-16")
    assert accepted_with(upload={"prediction": ("a", saved_on_windows)}) == accepted


def test_each_window_gets_its_part_of_the_prediction(predicting, server, clip):
    earlier = post(server, clip, window_seconds=6)
    before = predicting.metric(ACCEPTED)
    again = post(predicting, clip, window_seconds=6, prediction=earlier.text)
    assert again.json() == earlier.json()
    assert predicting.metric(ACCEPTED) - before > len(earlier.json()["text"].split())


@pytest.mark.parametrize(
    "fields",
    [
        {"prediction": '{"segments": [{"text": "Cut off'},
        {"prediction": "x" * 8_000_001},
        {"upload": {"prediction": ("a.txt", b"x" * 8_000_001)}},
    ],
)
def test_a_transcriptions_bad_prediction_is_refused(predicting, clip, fields):
    response = post(predicting, clip, **fields)
    assert response.status_code == 400 and "prediction" in response.text


@pytest.mark.slow_test
@pytest.mark.parametrize("on_server", [True, False])
def test_the_command_takes_an_earlier_output_folder(
    predicting, miniature, tmp_path, on_server
):
    (tmp_path / "in").mkdir()
    for name in ("a.wav", "b.wav"):
        shutil.copy(SAMPLE_PATH, tmp_path / "in" / name)
    url = ["--url", predicting.url]
    transcribe(tmp_path, "in/a.wav", "-o", "first", "--formats", "json", *url)
    engine = url if on_server else ["--model", str(miniature), *FLAGS]
    before = predicting.metric(ACCEPTED)
    flags = ["-o", "second", "--formats", "json", "--prediction", "first", *engine]
    second = transcribe(tmp_path, "in", *flags)
    assert second.returncode == 0, second.stderr
    assert "in/b.wav: first has no prediction for it." in second.stderr
    assert "no effect" not in second.stderr
    assert files(tmp_path / "second")["a.json"] == files(tmp_path / "first")["a.json"]
    assert (predicting.metric(ACCEPTED) > before + 40) == on_server
