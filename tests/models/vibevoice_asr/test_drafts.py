# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A recording drafts its one pass in windows, and gives that pass's own answer."""

import json

import pytest

from vllm import SamplingParams
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.drafts import (
    PromptCutter,
)
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
from vllm.entrypoints.speech_to_text.segments.passes.drafts import _drafted_seconds
from vllm.entrypoints.speech_to_text.segments.passes.prediction import read_prediction
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.vibevoice_asr.transcription import (
    VibeVoiceAsrTranscription as Model,
)

from .audio import HOP, RATE, sound
from .offline import in_process_llm
from .scripted import SCRIPTS, SPEECH

SETTINGS = {"dtype": "float32", "enforce_eager": True}
MEETING = SCRIPTS["meeting"][0]


def test_an_answer_is_written_as_the_model_writes_it():
    segments = [
        Segment(0.0, 7.5, None, "[Music]"),
        Segment(7.5, 60.1 + 0.2, "Zoë", 'Say "你好".'),
        Segment(61.0, 62.125001, "0", "No."),
    ]
    assert write_answer(segments) == (
        '[{"Start":0.0,"End":7.5,"Content":"[Music]"},'
        '{"Start":7.5,"End":60.3,"Speaker":0,"Content":"Say \\"你好\\"."},'
        '{"Start":61.0,"End":62.13,"Speaker":1,"Content":"No."}]'
    )


SRT = (
    "1\n00:00:01,000 --> 00:00:02,000\nOne\ntwo\n\n2\n00:01:00,000 --> 00:01:02,000\n3"
)
VTT = "WEBVTT\n\n00:01.000 --> 00:02.000\n<v Ada>One\ntwo\n\n01:00.000 --> 01:02.000\n3"
SAVED = [
    {"start": 1, "end": 2, "text": "One two"},
    {"start": 60, "end": 62, "text": "3"},
]


@pytest.mark.parametrize("form", [SRT, VTT, json.dumps({"segments": SAVED})])
@pytest.mark.parametrize(
    "start,newline", [("", "\n"), ("\ufeff\n", "\r\n"), ("", "\r")]
)
def test_a_prediction_is_read_with_its_times(form, start, newline):
    draft = read_prediction(start + form.replace("\n", newline))
    assert [(s.start, s.text) for s in draft.segments] == [(1, "One two"), (60, "3")]


@pytest.mark.parametrize("text", ["{laughs} Yes.", "a --> b", '[{"Start":0}]', "WEB"])
def test_anything_else_is_plain_text(text):
    assert [s.text for s in read_prediction(text).segments] == [text]


@pytest.mark.parametrize("text", ['{"segments": 3}', '{"segments": [' + "[" * 10**5])
def test_a_broken_transcript_is_refused(text):
    with pytest.raises(VLLMValidationError, match="prediction cannot be read"):
        read_prediction(text)


def watch_tower(llm):
    """The number of frames in each call of the encoders."""
    frames = []

    def watch(model):
        hook = lambda tower, inputs, output: frames.append(len(output))
        model.audio_tower.register_forward_hook(hook)

    llm.apply_model(watch)
    return frames


@pytest.mark.slow_test
def test_a_cut_prompt_means_the_same_and_is_encoded_once(hf_checkpoint):
    kwargs = {"mm_processor_kwargs": {"item_length": 12}}
    kwargs["limit_mm_per_prompt"] = {"audio": 1}
    with in_process_llm(hf_checkpoint, **SETTINGS, **kwargs) as llm:
        config = llm.model_config
        stt_config = Model.get_speech_to_text_config(config, "transcribe")
        asked = SpeechToTextParams(sound(30 * RATE + 17), stt_config, config)
        prompt = Model.get_generation_prompt(asked)
        whole, windows = PromptCutter(prompt, llm.model_config).cut([0.4, 9, 25.1])
        params = SamplingParams(temperature=0, max_tokens=8, logprobs=0)
        frames = watch_tower(llm)

        for window, output in zip(
            windows, llm.generate([w.prompt for w in windows], params), strict=True
        ):
            samples = round((window.end - window.start) * RATE)
            text = llm.get_tokenizer().decode(output.prompt_token_ids)
            assert text.count("<|box_start|>") == -(-samples // HOP)
            assert f"This is a {samples / RATE:.2f} seconds audio" in text
        encoded = sum(frames)
        (cut,) = llm.generate(whole, params)
        assert sum(frames) == encoded > 225

        (plain,) = llm.generate(prompt, params)
    assert cut.prompt_token_ids == plain.prompt_token_ids
    assert cut.outputs[0].token_ids == plain.outputs[0].token_ids
    expected = pytest.approx(plain.outputs[0].cumulative_logprob, abs=1e-4)
    assert cut.outputs[0].cumulative_logprob == expected


@pytest.fixture(scope="module")
def llm(scripted_checkpoint):
    spec = {"method": "prediction"}
    spec["num_speculative_tokens_per_batch_size"] = [(1, 2, 15), (3, 3, 1)]
    with in_process_llm(
        scripted_checkpoint, **SETTINGS, speculative_config=spec
    ) as llm:
        yield llm


@pytest.fixture
def requests(llm, monkeypatch):
    """The text of each engine request's prediction."""
    seen, add_request = [], llm.llm_engine.add_request

    def record(request_id, prompt, params):
        ids = params.prediction_token_ids
        seen.append(ids and llm.get_tokenizer().decode(ids))
        return add_request(request_id, prompt, params)

    monkeypatch.setattr(llm.llm_engine, "add_request", record)
    return seen


def transcribe(llm, seconds, **options):
    options = {"hotwords": MEETING, "time_words": False} | options
    return OfflineTranscriber(llm).transcribe(sound(seconds * RATE), **options)


def test_windows_on_the_recordings_clock_are_the_draft(llm, requests):
    drafted = _drafted_seconds().labels(llm.model_config.served_model_name)._value
    before = drafted.get()
    result = transcribe(llm, 64)
    *windows, draft = requests
    assert windows == [None] * 4 and drafted.get() == before + 64
    starts = [s["Start"] for s in json.loads(draft) if s["Content"] == "[Music]"]
    assert starts == pytest.approx([0, 16, 32, 48], abs=5.1)

    plain = transcribe(llm, 64, prediction="Nothing alike.")
    assert requests[5:] == ["Nothing alike."]
    assert SPEECH in result.text and vars(result) == vars(plain)


@pytest.mark.parametrize(
    ("seconds", "options", "passes"),
    [
        (59, {}, 1),
        (170, {"window_seconds": 65}, 3),
        (64, {"sampling_params": SamplingParams(temperature=0, max_tokens=99)}, 1),
    ],
)
def test_no_draft_where_it_gains_nothing(llm, requests, seconds, options, passes):
    transcribe(llm, seconds, link_speakers=False, **options)
    assert requests == [None] * passes


def test_a_busy_engine_drafts_only_what_it_can_verify(llm, requests):
    recordings = [sound(64 * RATE, seed) for seed in range(6)]
    finished = OfflineTranscriber(llm).transcribe_many(recordings, hotwords=MEETING)
    assert all(SPEECH in each.result.text for each in finished)
    assert 0 < sum(map(bool, requests)) < 6


def test_a_window_that_fails_costs_only_speed(llm, requests, monkeypatch):
    expected = transcribe(llm, 64)
    add_request, calls = llm.llm_engine.add_request, iter(range(9))

    def fail_once(*args):
        if next(calls) == 1:
            raise RuntimeError("Out of luck.")
        return add_request(*args)

    monkeypatch.setattr(llm.llm_engine, "add_request", fail_once)
    assert vars(transcribe(llm, 64)) == vars(expected)
    assert requests[-1].count("[Music]") == 3


def test_windows_that_loop_are_not_retried_or_warned_of(llm, requests):
    result = transcribe(llm, 64, hotwords=SCRIPTS["word loop"][0])
    assert requests[:4] == [None] * 4 and all(requests[4:])
    assert result.text.startswith("Good start We saw") and not result.warnings
