# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How the hooks of `SupportsTranscription` read an answer."""

import json
import random
from itertools import permutations

import pytest

from vllm.model_executor.models.vibevoice_asr.answer import GAP
from vllm.model_executor.models.vibevoice_asr.transcription import (
    VibeVoiceAsrTranscription as Model,
)

pytestmark = pytest.mark.skip_global_cleanup

KEYS = ["Start", "End", "Speaker", "Content"]
FIRST = '[{"Start":0,"End":1.5,"Speaker":0,"Content":"One."},'
PIECES = [*'"\\{}], 你😀', '"},{"Start":', '"}]', "[Hm]"]


def parse(answer):
    """The segments of the whole answer, which any deltas must give too."""
    whole = Model.parse_diarized_transcript(answer, None)
    for step in (1, 7):
        parser = Model.get_streaming_diarized_parser_cls()(Model, None)
        deltas = [answer[i : i + step] for i in range(0, len(answer), step)]
        segments = [s for delta in deltas for s in parser.process_delta(delta, False)]
        assert [*segments, *parser.process_delta("", True)] == whole
    return [(s.start, s.end, s.speaker, s.text) for s in whole]


def texts(answer):
    return [text for *_, text in parse(answer)]


@pytest.mark.parametrize("keys", list(permutations(KEYS)))
def test_valid_answers_read_as_json_reads_them_in_any_order_of_keys(keys):
    rng = random.Random("".join(keys))
    for style in ({"separators": (",", ":")}, {"ensure_ascii": False}, {"indent": 2}):
        rows = [
            (i, i + 0.56, str(9 + i), "a" + "".join(rng.choices(PIECES, k=6)).strip())
            for i in range(4)
        ]
        fields = [dict(zip(KEYS, r)) for r in rows]
        answer = json.dumps([{key: f[key] for key in keys} for f in fields], **style)
        assert parse(answer) == rows


@pytest.mark.parametrize(
    ("second", "speaker", "text"),
    [
        ('"Speaker ID":12,"Content":"A bare "quote", ok"', "12", 'A bare "quote", ok'),
        ('"Content":"Two.","Speaker":1,"Language":"en"', "1", "Two."),
        ('"Content":"[Music]"', "", "[Music]"),
        ('"Speaker":1,"Content":"[Music]"', "", "[Music]"),
    ],
)
def test_what_the_model_also_writes(second, speaker, text):
    answer = FIRST + '{"Start time":"2","End time":3,' + second + "}]"
    assert parse(answer) == [(0, 1.5, "0", "One."), (2, 3, speaker, text)]


@pytest.mark.parametrize("speaker_follows", [False, True])
def test_an_answer_that_is_cut_off_anywhere_keeps_its_words(speaker_follows):
    said = ["So [Laughter] we }] go", 'a "b" \\ 😀!']
    last = {"Speaker": 1} if speaker_follows else {}
    answer = json.dumps([{"Start": 0, "End": 1, "Content": t, **last} for t in said])
    for end in range(len(answer)):
        *kept, mark = texts(answer[:end])
        assert mark == GAP
        for i, text in enumerate(said):
            start = answer.index(json.dumps(text))
            written = [
                text[:n].strip()
                for n in range(1, len(text) + 1)
                if start + len(json.dumps(text[:n])) - 1 <= end
            ]
            assert kept[i : i + 1] == written[-1:]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("[]", []),
        (FIRST + "{oh}]", ["One.", GAP]),
        (FIRST + '{"Start":2,"Two."},{"Content":"Three."}]', ["One.", GAP, "Three."]),
    ],
)
def test_only_what_is_unreadable_is_marked(answer, expected):
    assert texts(answer) == expected


def test_a_segment_is_sent_before_the_answer_ends():
    parser = Model.get_streaming_diarized_parser_cls()(Model, None)
    assert [s.text for s in parser.process_delta(FIRST + '{"Start":', False)] == [
        "One."
    ]


def test_plain_text_has_only_the_words():
    answer = FIRST + '{"Start":2,"End":3,"Speaker":1,"Content":"Two."}]'
    assert Model.post_process_output(answer, None) == "One. Two."
