# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The segment parser, on strings alone."""

import json
import random
import string
from dataclasses import astuple

import pytest

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.parser import (
    VibeVoiceAsrSegmentParser,
)
from vllm.entrypoints.speech_to_text.segments.decoding.parser import Word
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

PIECES = [
    '"',
    "\\",
    "{",
    "}",
    "]",
    '"},{"Start":',
    ",",
    " ",
    "\n\n",
    "é",
    "你好",
    "😀",
    "no",
]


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
        *(
            (
                f'[{{"Start":0,"End":2,"Speaker":{id},"Content":"a"}}]',
                [(0, 2, None, "a")],
            )
            for id in ('"N/A"', "N/A", '"n/a"', '"Unknown"', '"none"', '"?"', '""', -1)
        ),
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
        ("[Music] Hello there.", [(0, 60, None, "[Music] Hello there.")]),
        ("assistant managers {all}", [(0, 60, None, "assistant managers {all}")]),
        ('[{"End":2,"Speaker":0,"Content":"[Music]"}]', [(0, 2, None, "[Music]")]),
        ('[{"End":2,"Speaker":0,"Content":"[Noise] a"}]', [(0, 2, "0", "[Noise] a")]),
        (
            '[{"End":2,"Content":"He said "yes", "no": and more"}]',
            [(0, 2, None, 'He said "yes", "no": and more')],
        ),
        ('[{"End":2,"Content":"a "b", "Start c"}]', [(0, 2, None, 'a "b", "Start c')]),
        ('[{"End":2,"Content":no quote"}]', [(0, 2, None, "no quote")]),
        ('[{Start":0,"End":2,"Content":"a"}]', [(0, 2, None, "a")]),
        (
            '[{"Start":0,"End":1,"Content":"a},{"Start":1,"End":2,"Content":"b"}]',
            [(0, 1, None, "a"), (1, 2, None, "b")],
        ),
    ],
)
def test_odd_answers(answer, expected):
    assert parse(answer) == expected


@pytest.mark.parametrize(
    ("answer", "complete"),
    [
        ("[]", True),
        ("[Silence]", True),
        ('<|im_start|>assistant\n```json\n[{"Content":"a"}]\n```<|im_end|>\n', True),
        ('{"segments":[{"Content":"a"}]}', True),
        ('[{"Content":"a","Confidence":0.9,"Language":"en"}]', True),
        ('[{"Start":0,"End":1,"Content":null}]', True),
        ("[Music] Hello there.", False),
        ('Hello. [{"Content":"a"}]', False),
        ('[{"Content":"a"}] And more.', False),
        ('[{"Content":"a "b"} and more"}]', False),
        ('[{"Content":"He said "yes", "no": "maybe"}]', False),
        ('[{"End":1,"Content":"He said "yes", "end": "now"}]', False),
        ('[{"Start":0,"End":1,"Words":"Hello."}]', False),
        ('[{"Start":0,"End":1,"Content":"four9.6,"End":6,"Content":"up"}]', False),
    ],
)
def test_complete_only_if_no_words_are_lost(answer, complete):
    assert events_of([answer])[1] == events_of(answer)[1] == complete


def mutate(answer, rng):
    """Takes out, changes or puts in a little, anywhere but among capital letters."""
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(answer))
        end = at + rng.choice([0, 1, 1, 2, 5, 12])
        if not any(char in "QXZ" for char in answer[max(at - 1, 0) : end + 1]):
            new = rng.choice(["", "", *PIECES, *string.punctuation, '", "', '": '])
            answer = answer[:at] + new + answer[end:]
    return answer


@pytest.mark.parametrize("seed", range(3))
def test_mutated_answer_has_all_its_words_or_is_not_complete(seed):
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(1000):
        words = ["Q" + "X" * i + "Z" for i in range(9)]
        forms = ["{}", "{}", "{},", '"{}"', '"{}",', '"{}":', "[{}]", "{{{}}}"]
        said = [rng.choice(forms).format(word) for word in words]
        segments = [
            f'{{"Start":{i},"End":{i + 3},"Speaker":0,'
            f'"Content":"{" ".join(said[i : i + 3])}"}}'
            for i in (0, 3, 6)
        ]
        answer = mutate(f"[{','.join(segments)}]", rng)
        events, complete = events_of([answer], duration=9000)
        text = " ".join(e.text for e in events if isinstance(e, Segment))
        assert not complete or all(word in text for word in words), answer
        outcomes.add(complete)
    assert outcomes == {True, False}


def timed(times):
    return json.dumps(
        [{"Start": a, "End": b, "Content": f"w{i}"} for i, (a, b) in enumerate(times)]
    )


@pytest.mark.parametrize(
    ("duration", "written", "expected"),
    [
        (20, [(0, 5), (500, 505), (10, 15)], [(0, 5), (5, 10), (10, 15)]),
        (999, [(0, 5), (500, 505), (10, 15)], [(0, 5), (5, 10), (10, 15)]),
        (999, [(0, 5), (500, 9), (10, 15)], [(0, 5), (5, 9), (10, 15)]),
        (20, [(0, 5), (21, 25), (10, 15)], [(0, 5), (5, 9), (10, 15)]),
        (20, [(0, 5), (500, 505), (505, 510)], [(0, 5), (5, 10), (10, 15)]),
        (99, [(10, 15), (1, 20), (20, 25)], [(10, 15), (15, 20), (20, 25)]),
        (99, [(0, 5), (5, 1), (10, 15)], [(0, 5), (5, 10), (10, 15)]),
        (20, [(0, 500), (5, 9)], [(0, 20), (5, 9)]),
        (20, [(-1, 2), ("NaN", "soon"), (9, 1e9)], [(0, 2), (2, 2), (9, 20)]),
        (999, [(0, 5), (500, 505), (505, 510)], [(0, 5), (500, 505), (505, 510)]),
        (10, [(0, 9), (10.03, 10.07)], [(0, 9), (10, 10)]),
        (10, [(0, 10), (10, 20)], [(0, 10)]),
        (10, [(0, 10), (500, 505)], [(0, 10)]),
        (10, [(10.5, 20), (20, 31), (31, 40)], []),
    ],
)
def test_times_are_in_order_and_within_the_recording(duration, written, expected):
    assert [segment[:2] for segment in parse(timed(written), duration)] == expected
    assert events_of([timed(written)], duration)[1]


@pytest.mark.parametrize("duration", [60, 3600])
@pytest.mark.parametrize(
    "times",
    [
        [(0, 5), (5, 10), (10, 15), (15, 20), (20, 60)],
        [(3, 5), (12, 20), (21, 22), (30, 45), (50, 58)],
    ],
)
def test_one_wrong_time_harms_one_segment(times, duration):
    for i in range(len(times)):
        for wrong in (-4, 0, 2.5, 11, 21.5, 33, 59, 61, 75, 500, 1e9, "soon"):
            for written in ((wrong, times[i][1]), (times[i][0], wrong)):
                answer = timed([*times[:i], written, *times[i + 1 :]])
                found = [segment[:2] for segment in parse(answer, duration)]
                assert len(found) == len(times), answer
                assert found[:i] + found[i + 1 :] == times[:i] + times[i + 1 :], answer


def test_only_a_suspect_segment_waits_and_only_for_the_next_ones_times():
    def kinds(text):
        return [type(event) for event in parser.feed(text)]

    parser = VibeVoiceAsrSegmentParser(60)
    assert kinds('[{"Start":1,"End":5,"Content":"a"}') == [Word, Segment]
    assert kinds(',{"Start":40,"End":45,"Content":"b"}') == [Word]
    assert kinds(',{"Start":45,"End":50,"Content":"') == [Segment]


def test_endless_segment_past_the_end_ends_decoding():
    parser = VibeVoiceAsrSegmentParser(10)
    assert not parser.feed('[{"Start":11,"End":20,"Content":"' + "and so on " * 400)
    assert parser.report.ended
