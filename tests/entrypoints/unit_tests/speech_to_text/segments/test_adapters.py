# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whisper and MOSS through the steps of a pass, with an engine that writes given
answers. `tests/speech/` and `test_diarized_hooks.py` have the real engine."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from vllm.entrypoints.speech_to_text.segments.adapters.diarized import DiarizedAdapter
from vllm.entrypoints.speech_to_text.segments.adapters.whisper import (
    WhisperAdapter,
    WhisperParser,
)
from vllm.entrypoints.speech_to_text.segments.audio.windows import Window
from vllm.entrypoints.speech_to_text.segments.decoding.options import (
    TranscriptionOptions,
)
from vllm.entrypoints.speech_to_text.segments.passes.adapter import Impression
from vllm.entrypoints.speech_to_text.segments.passes.recovery import WindowDecoder
from vllm.entrypoints.speech_to_text.segments.passes.untimed import UntimedDecoder
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TimedWord,
)
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words
from vllm.model_executor.models.moss_transcribe_diarize import (
    MossTranscribeDiarizeForConditionalGeneration,
)
from vllm.sampling_params import SamplingParams

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]

RATE = 100
CUT_OFF = "\0"


class Characters:
    """A tokenizer with a token for each character."""

    def encode(self, text, add_special_tokens):
        return list(map(ord, text))

    def __call__(self, text, **_):
        offsets = [(i, i + 1) for i in range(len(text))]
        return {"input_ids": list(map(ord, text)), "offset_mapping": offsets}


class Engine:
    request_id, tokenizer = "id", Characters()

    def __init__(self, answers):
        self.answers, self.heard = iter(answers), []

    async def generate(self, seconds, answer, params):
        self.heard.append(seconds)
        text = next(self.answers)
        last = "length" if text.endswith(CUT_OFF) else "stop"
        for part, reason in ((text.rstrip(CUT_OFF), None), ("", last)):
            output = SimpleNamespace(text=part, token_ids=[0], finish_reason=reason)
            yield SimpleNamespace(outputs=[output], prompt_token_ids=[0])


class Whisper(WhisperAdapter):
    def __init__(self, has_speech=True):
        self.has_speech, self.listened = has_speech, []

    def make_prompt(self, audio, options=None):
        return len(audio) / RATE

    async def listen(self, engine, audio):
        self.listened.append(len(audio) / RATE)
        return Impression("en", 1, self.has_speech)


class Moss(DiarizedAdapter):
    def __init__(self):
        self.model_cls, self.config = (
            MossTranscribeDiarizeForConditionalGeneration,
            None,
        )

    make_prompt = Whisper.make_prompt


async def time_words(segment, window, language):
    return replace(segment, words=estimate_word_times(segment, np.empty(0), RATE))


async def transcribe(adapter, seconds, *answers):
    engine, result, params = (
        Engine(answers),
        TranscriptionResult(),
        SamplingParams(temperature=0),
    )
    decoder = WindowDecoder(engine, adapter, adapter.make_prompt, params, 300, result)
    if not adapter.writes_times:
        options = TranscriptionOptions(sampling_params=params)
        task = SimpleNamespace(options=options, time_words=time_words)
        decoder = UntimedDecoder(**vars(decoder), task=task)
    window = Window(np.ones(seconds * RATE, np.float32), RATE)
    segments = [e async for e in decoder.transcribe(window) if isinstance(e, Segment)]
    return segments, [(w.code, w.start, w.end) for w in result.warnings], engine.heard


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (" One,  two.\n", "One, two."),
        ("你好，world 再见。", "你好，world 再见。"),
        (" a <|1.00|> b<|2.00|>", "a b"),
    ],
)
async def test_whispers_words_do_not_depend_on_the_deltas(output, text):
    rng, results = random.Random(0), []
    for _ in range(20):
        parser = WhisperParser(9)
        a, b = sorted(rng.sample(range(len(output)), 2))
        parts = output[:a], output[a:b], output[b:]
        results.append([e for part in parts for e in parser.feed(part)] + parser.stop())
    *words, segment = results[0]
    assert "".join(word.text for word in words) == segment.text == text
    assert all(result == results[0] for result in results)


async def test_whispers_segments_are_sentences():
    segments, warnings, _ = await transcribe(
        Whisper(), 4, " Dr. Ada came. Did she? Yes"
    )
    assert [s.text for s in segments] == ["Dr. Ada came.", "Did she?", "Yes"]
    assert (segments[0].start, segments[-1].end, warnings) == (0, 4, [])


@pytest.mark.parametrize("failed", [" One" + " la" * 400, " One and" + CUT_OFF])
async def test_a_window_that_whisper_fails_on_is_heard_in_parts(failed):
    segments, warnings, heard = await transcribe(Whisper(), 8, failed, " One.", " Two.")
    assert ([s.text for s in segments], warnings) == (["One.", "Two."], [])
    assert heard[0] == sum(heard[1:]) == 8


async def test_words_that_are_too_few_for_their_speech_are_heard_in_parts():
    first, second = " The sentence that was skipped.", " The one that was written."
    adapter = Whisper()
    segments, _, heard = await transcribe(adapter, 8, second, first, second)
    assert [s.text for s in segments] == [first.strip(), second.strip()]
    assert adapter.listened == heard
    assert heard[0] == sum(heard[1:]) == 8


async def test_a_short_part_that_still_loops_is_told():
    segments, warnings, _ = await transcribe(
        Whisper(), 4, " One" + " la" * 400, *[" la" * 400] * 3
    )
    assert ([s.text for s in segments], warnings) == (["One la"], [("loop", 0, 4)])


@pytest.mark.parametrize("made_up", [" Thank you.", " you" * 400])
async def test_what_whisper_makes_up_for_noise_is_dropped(made_up):
    assert await transcribe(Whisper(has_speech=False), 30, made_up) == ([], [], [30])


@pytest.mark.parametrize(
    ("again", "added"),
    [(" Skipped words.", ["Skipped words."]), (" The last one.", [])],
)
async def test_a_loud_pause_is_heard_again(monkeypatch, again, added):
    async def leave_a_pause(segment, window, language):
        if window.duration < 9:
            return await estimate(segment, window, language)
        times = (0.6, 1), (8, 8.3), (8.3, 8.6), (8.6, 9)
        words = (TimedWord(w, *t) for w, t in zip(split_words(segment.text), times))
        return replace(segment, words=tuple(words))

    estimate = time_words
    monkeypatch.setitem(globals(), "time_words", leave_a_pause)
    segments, _, heard = await transcribe(Whisper(), 9, " First. The last one.", again)
    assert [s.text for s in segments] == ["First.", *added, "The last one."]
    assert heard == [9, 7]


def said(segments):
    return [(s.start, s.end, s.speaker, s.text) for s in segments]


async def test_a_diarized_answer_keeps_within_its_audio():
    answer = "[0.5][S01]One.[2.0][2.0][S02]Two.[99.0]"
    segments, warnings, _ = await transcribe(Moss(), 9, answer)
    assert said(segments) == [(0.5, 2, "0", "One."), (2, 9, "1", "Two.")]
    assert warnings == []


@pytest.mark.parametrize("ending", [CUT_OFF, ""])
async def test_a_new_pass_hears_what_follows_a_fault(ending):
    first = "[0.0][S01]One.[4.0][4.0][S02]Two and" + ending
    segments, warnings, heard = await transcribe(
        Moss(), 9, first, "[0.0][S01]Two and more.[5.0]"
    )
    assert [s.text for s in segments] == ["One.", "Two and more."]
    assert (segments[1].start, warnings, heard) == (4, [], [9, 5])


async def test_a_diarized_loop_is_retried_from_the_last_good_segment():
    looped = "[0.0][S01]One.[4.0][4.0][S02]Two" + " la" * 400 + "[5.0][5.0][S01]"
    segments, warnings, _ = await transcribe(Moss(), 9, looped, "Two.[9.0]")
    assert (said(segments), warnings) == (
        [(0, 4, "0", "One."), (4, 9, "1", "Two.")],
        [],
    )


@pytest.mark.parametrize(
    ("answer", "expected"), [("", []), ("Hi.", [(0, 9, None, "Hi.")])]
)
async def test_an_answer_without_times_is_one_segment(answer, expected):
    segments, warnings, _ = await transcribe(Moss(), 9, answer)
    assert (said(segments), warnings) == (expected, [])
