# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the server does with each way that an answer can fail.

The engine here writes given answers. `test_transcriptions.py` has the real one.
"""

import asyncio
import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from benchmarks.vibevoice_asr.harness.checkpoints import small_tokenizer
from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr import (
    VibeVoiceAsrAdapter,
)
from vllm.entrypoints.speech_to_text.segments.audio.windows import Window
from vllm.entrypoints.speech_to_text.segments.decoding.budget import TokenBudget
from vllm.entrypoints.speech_to_text.segments.decoding.prefetch import Prefetched
from vllm.entrypoints.speech_to_text.segments.passes.recovery import (
    PassEnd,
    WindowDecoder,
)
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.sampling_params import SamplingParams

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]

RATE = 100
GAP = "a gap"
TOKENIZER = small_tokenizer()
# Reading and writing answers takes no checkpoint.
ADAPTER = object.__new__(VibeVoiceAsrAdapter)


class Engine:
    request_id, tokenizer, delay = "id", TOKENIZER, 0

    def __init__(self, answers, step):
        self.answers, self.step, self.calls = iter(answers), step, []
        self.params, self.running, self.most_running = [], 0, 0

    async def generate(self, seconds, answer, params):
        self.calls.append((seconds, TOKENIZER.decode(answer), params.temperature))
        self.params.append(params)
        text = next(self.answers)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self.delay)
        self.running -= 1
        for start in range(0, len(text), self.step):
            part = text[start : start + self.step]
            output = SimpleNamespace(text=part, token_ids=[0], finish_reason=None)
            yield SimpleNamespace(outputs=[output], prompt_token_ids=[0])


def said(start, end, text):
    return json.dumps({"Start": start, "End": end, "Speaker": 0, "Content": text})


async def transcribe(seconds, *answers, step=7, engine=None, params=None, places=None):
    engine, result = engine or Engine(answers, step), TranscriptionResult()
    transcriber = WindowDecoder(
        engine,
        ADAPTER,
        lambda audio: len(audio) / RATE,
        params or SamplingParams(temperature=0),
        300,
        result,
        places=places,
    )
    window = Window(np.ones(seconds * RATE, np.float32), RATE, 1000 * RATE)
    async for event in transcriber.transcribe(window):
        if not isinstance(event, PassEnd):
            result.add(event)
    result.add_last_gaps()
    assert result.text == " ".join(segment.text for segment in result.segments)
    segments = [
        (s.start - 1000, s.end - 1000, GAP if s.is_gap else s.text)
        for s in result.segments
    ]
    warnings = [(w.code, w.start - 1000, w.end - 1000) for w in result.warnings]
    return segments, warnings, result.finish_reason, engine.calls


async def test_segment_that_is_cut_off_is_finished_by_the_next_pass():
    first = f"[{said(0, 30, 'One.')},{said(30, 60, 'Two and')[:-2]}"
    *answer, calls = await transcribe(90, first, f' more."}},{said(30, 60, "Three.")}]')
    assert answer == [
        [(0, 30, "One."), (30, 60, "Two and more."), (60, 90, "Three.")],
        [],
        "stop",
    ]
    start = '[{"Start":0.00,"End":30.00,"Speaker":0,"Content":"Two and'
    assert calls[1] == (60, start, 0)


async def test_stretch_that_defeats_the_model_is_skipped():
    stuck = f"[{said(0, 30, 'One.')},{said(30, 50, 'Two' + ' la' * 900)}"
    again = [" la" * 900] * 7
    *answer, _ = await transcribe(90, stuck, *again, f"[{said(0, 40, 'Three.')}]")
    assert answer == [
        [(0, 30, "One."), (30, 50, "Two la"), (30, 50, GAP), (50, 90, "Three.")],
        [("loop", 30, 50)],
        "repetition",
    ]


async def test_model_that_never_answers_is_given_up_on():
    *answer, calls = await transcribe(300, *["[{"] * 99)
    assert answer == [[(0, 300, GAP)], [("broken_off", 0, 300)], "length"]
    assert len(calls) < 15


@pytest.mark.parametrize("ending", ["]", ","])
async def test_rest_of_a_long_pass_is_decoded_in_windows(ending):
    rest = f"[{said(0, 300, 'More.')}]"
    segments, warnings, reason, calls = await transcribe(
        900, f"[{said(0, 100, 'One.')}{ending}", *[rest] * 3
    )
    assert (len(segments), segments[-1][1], warnings, reason) == (4, 900, [], "stop")
    assert [seconds <= 300 for seconds, *_ in calls] == [False, True, True, True]


async def test_rest_of_a_long_pass_keeps_to_the_bound_on_windows():
    rest = [f"[{said(0, 300, 'More.')}]"] * 20
    engine = Engine([f"[{said(0, 10, 'One.')},", *rest], 99)
    engine.delay = 0.05
    segments, *_ = await transcribe(3600, engine=engine, places=asyncio.Semaphore(2))
    assert (segments[-1][1], engine.most_running) == (3600, 2)


async def test_a_retry_changes_only_how_random_it_is():
    own = SamplingParams(
        temperature=0,
        stop_token_ids=[5],
        logit_bias={6: -9},
        bad_words=["no"],
        stop=["END"],
        allowed_token_ids=[1, 2],
    )
    engine = Engine([f"[{said(0, 9, 'One' + ' la' * 900)}", ' two."}]'], 7)
    await transcribe(9, engine=engine, params=own)
    first, retry = map(msgspec.structs.asdict, engine.params)
    assert {k for k in first if first[k] != retry[k]} == {
        "temperature",
        "top_p",
        "seed",
    }
    assert (retry["stop_token_ids"], retry["bad_words"]) == ([5], ["no"])
    assert retry["logit_bias"] == {6: -9}


async def test_answer_in_plain_words_is_kept_and_doubted():
    *answer, _ = await transcribe(10, "Hello there.")
    assert answer == [
        [(0, 10, "Hello there."), (0, 10, GAP)],
        [("broken_off", 0, 10)],
        "length",
    ]


ONE, TWO = said(0, 10, "One."), said(20, 30, "Two.")
NO_TEXT = '{"Start":10,"End":20,"Speaker":0}'


@pytest.mark.parametrize("step", [1, 7, 999])
@pytest.mark.parametrize(
    ("parts", "texts", "lost"),
    [
        ([ONE, NO_TEXT, TWO], ["One.", GAP, "Two."], (10, 20)),
        ([ONE, "stray words", TWO], ["One.", GAP, "Two."], (10, 20)),
        ([ONE[:-1] + ',"More":"stray words"}', TWO], ["One.", GAP, "Two."], (0, 10)),
        ([ONE, NO_TEXT], ["One.", GAP], (10, 30)),
    ],
)
async def test_what_cannot_be_read_is_a_gap_in_its_place(step, parts, texts, lost):
    segments, *told, _ = await transcribe(30, f"[{','.join(parts)}]", step=step)
    assert [text for *_, text in segments] == texts
    assert told == [[("unreadable_text", *lost)], "length"]


async def test_decoding_ends_past_the_audio():
    late = ",".join(said(t, t + 9, f"At {t}.") for t in (10.5, 20, 31))
    *answer, _ = await transcribe(10, f"[{said(0, 10, 'One.')},{late},")
    assert answer == [[(0, 10, "One.")], [("past_the_end", 10, 10)], "stop"]


@pytest.mark.parametrize("step", [1, 5, 999])
async def test_tries_count_from_the_last_progress(step):
    def opening(i):
        return said(i, i + 1, f"Part{i} is")[:-2]

    answers = [f"[{opening(0)}"]
    for i in range(6):
        # A loop, a retry that loops too, and one that gets into the next segment.
        answers[-1] += f" la{i}" * 900
        answers += [f" la{i}" * 900, f' done."}},{opening(i + 1)} hot', ""]
    answers[-1] = ' last."}]'
    segments, warnings, reason, calls = await transcribe(7, *answers, step=step)
    assert (len(segments), warnings, reason) == (7, [], "stop")
    assert [temperature for *_, temperature in calls] == [0, *[0.2, 0.3, 0] * 6]
    assert segments[-1][2] == "Part6 last."


async def test_small_budget_goes_to_the_first_passes_and_a_large_one_to_all():
    async def spend(total):
        budget, running, grants = TokenBudget(total), set(), []

        async def one_pass(number):
            granted = await budget.take(100)
            running.add(number)
            await asyncio.sleep(0)
            grants.append((min(granted, 30), len(running)))
            running.remove(number)
            budget.give_back(granted - grants[-1][0])

        await asyncio.gather(*map(one_pass, range(4)))
        return grants

    assert await spend(70) == [(30, 1), (30, 1), (10, 1), (0, 1)]
    assert (await spend(400))[0] == (30, 4)


async def test_work_ends_though_its_reader_has_stalled():
    ended = asyncio.Event()

    async def work():
        for item in range(1, 10_000):
            yield item
        ended.set()
        raise KeyError

    prefetched, items = Prefetched(work()), []
    await asyncio.wait_for(ended.wait(), 60)
    with pytest.raises(KeyError):
        async for item in prefetched:
            items.append(item)
    assert items == list(range(1, 10_000))


async def test_forced_text_is_read_back_and_holds_no_control_token():
    text = 'Say "hi" \\ <|box_start|> 你好'
    start = ADAPTER.open_answer(Segment(0, 1, "0", text))
    assert "<|" not in start
    assert json.loads(start + '"}]')[0]["Content"] == text
