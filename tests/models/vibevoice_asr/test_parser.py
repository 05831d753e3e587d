# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The segment parser, on strings alone."""

import json
import random
from dataclasses import astuple

import pytest

from vllm.model_executor.models.interfaces_segments import Segment
from vllm.model_executor.models.vibevoice_asr_parser import VibeVoiceAsrSegmentParser

PIECES = ['"', "\\", "{", "}", "]", '"},{"Start":', ",", " ", "\n\n", "é", "你好", "😀", "no"]


def events_of(chunks, duration=60):
    parser = VibeVoiceAsrSegmentParser(duration)
    events = [event for chunk in chunks for event in parser.feed(chunk)]
    return events + parser.finish(), parser.complete


def parse(text, duration=60):
    events, _ = events_of([text], duration)
    return [astuple(e)[:4] for e in events if isinstance(e, Segment)]


def cut_up(text, rng):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, len(text))))
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)])]


def random_answer(rng):
    segments = []
    for i in range(rng.randint(0, 4)):
        text = "a" + "".join(rng.choices(PIECES, k=rng.randint(0, 8))) + "z"
        speaker = {"Speaker": rng.choice([0, 1, "Ada"])} if rng.random() < 0.8 else {}
        segments.append({"Start": i, "End": i + 0.56, **speaker, "Content": text})
    style = rng.choice([{"separators": (",", ":")}, {}, {"indent": 2}])
    return segments, json.dumps(segments, ensure_ascii=rng.random() < 0.5, **style)


@pytest.mark.parametrize("seed", range(4))
def test_valid_answers_read_as_json_reads_them_wherever_tokens_end(seed):
    rng = random.Random(seed)
    for _ in range(100):
        segments, answer = random_answer(rng)
        assert parse(answer) == [
            (s["Start"], s["End"], str(s.get("Speaker", "")) or None, s["Content"])
            for s in segments
        ]
        assert events_of(cut_up(answer, rng)) == (events_of([answer])[0], True)


def test_damaged_answers_do_not_depend_on_where_tokens_end():
    rng = random.Random(0)
    for _ in range(500):
        chars = list(random_answer(rng)[1])
        for _ in range(3):
            chars[rng.randrange(len(chars))] = rng.choice(["", *PIECES, ":", "\\u"])
        answer = "".join(chars)
        assert events_of(cut_up(answer, rng)) == events_of([answer]), answer


def test_cut_off_anywhere_keeps_what_was_said():
    said = ['one "two" 😀', "three\nfour"]
    answer = json.dumps([{"Start": 0, "End": 1, "Content": text} for text in said])
    longest = 0
    for end in range(len(answer)):
        texts = [segment[3] for segment in parse(answer[:end])]
        assert "|".join(said).startswith("|".join(texts))
        assert len("".join(texts)) >= longest
        longest = len("".join(texts))
        assert not events_of([answer[:end]])[1]
    assert texts == said


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("[]", []),
        ("", []),
        ('[{"Start":0,"End":2,"Content":"[Music]"}]', [(0, 2, None, "[Music]")]),
        ('[{"Start":0,"End":2,"Speaker":null,"Content":" a "}]', [(0, 2, None, "a")]),
        ('[{"Start":0,"End":2,"Speaker":0,"Content":""}]', []),
        (
            '[{"Start time":"1.5","End time":"0:02.5","Speaker ID":"A","Content":"a"}]',
            [(1.5, 2.5, "A", "a")],
        ),
        ('[{"Content":"a","Speaker":1,"End":2,"Start":1}]', [(1, 2, "1", "a")]),
        ('assistant\n```json\n[{"End":2,"Content":"a"}]\n```', [(0, 2, None, "a")]),
        ('[{"End":2,"Content":"say "no", then"}]', [(0, 2, None, 'say "no", then')]),
        ('[{"End":2,"Content":"C:\\dir \\ud83d x"}]', [(0, 2, None, "C:\\dir   x")]),
        (
            '[{"Start":0,"End":1,"Content":"a",{"Start":1,"End":2,"Content":"b"}]',
            [(0, 1, None, "a"), (1, 2, None, "b")],
        ),
        (
            '[{"Start":0,"End":1,"Content":"a","Start":1,"End":2,"Content":"b"}]',
            [(0, 1, None, "a"), (1, 2, None, "b")],
        ),
        ("Just the words.", [(0, 60, None, "Just the words.")]),
    ],
)
def test_odd_answers(answer, expected):
    assert parse(answer) == expected


def test_times_are_in_order_and_within_the_recording():
    times = [(-1, 2), (5, 4), (3, 6), ("NaN", "soon"), (9, 1e9), (70, 80)]
    answer = json.dumps([{"Start": a, "End": b, "Content": "a"} for a, b in times])
    assert [segment[:2] for segment in parse(answer, duration=10)] == [
        (0, 2),
        (5, 5),
        (5, 6),
        (6, 6),
        (9, 10),
        (10, 10),
    ]
