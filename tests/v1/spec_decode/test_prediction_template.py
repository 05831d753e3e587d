# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A model's phrases are drafted, with and without a prediction."""

import numpy as np
import pytest
import regex as re

from vllm.model_executor.models.vibevoice_asr.phrases import PHRASES
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search
from vllm.v1.worker.gpu.spec_decode.prediction.template import Field, Template

# As Qwen's tokenizer cuts these answers.
TOKEN = re.compile(r'"?\},\{"|\{"|":"|":|[,.?]"| ?\p{L}+|.')
FIRST = '[{"Start":0.0,"End":12.34,"Speaker":1,"Content":"So we'
pieces: list[str] = []


def encode(text):
    pieces.extend(set(TOKEN.findall(text)) - set(pieces))
    return [pieces.index(piece) for piece in TOKEN.findall(text)]


def propose(written, prediction="", width=40):
    """The draft after `written`, and its likely part."""
    search = Search(np.array(encode(prediction)), Template.encode(PHRASES, encode), 1)
    tokens = np.array(encode("\t" + written))
    for length in range(2, len(tokens) + 1):
        draft, likely = search.propose(tokens[:length], width)
    texts = [pieces[token] for token in draft]
    return "".join(texts), "".join(texts[:likely])


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[", '{"Start":0.0,"End":0.0,"Speaker":0,"Content":"'),
        (f'{FIRST}."', '},{"Start":12.34,"End":12.34,"Speaker":1,"Content":"'),
        (f'{FIRST}?"', '},{"Start":12.34,"End":12.34,"Speaker":1,"Content":"'),
        (f'{FIRST}"}},{{"Start":', '12.34,"End":12.34,"Speaker":1,"Content":"'),
        # After a pause, the end is expected to be near the new start.
        (f'{FIRST}."}},{{"Start":20.5,"', 'End":20.5,"Speaker":1,"Content":"'),
        (f'{FIRST}."}},{{"Start":12.34,"End":17', '.34,"Speaker":1,"Content":"'),
        (f'{FIRST}."}},{{"Start":12.34,"End":101.25', ',"Speaker":1,"Content":"'),
        # A tag may have no speaker.
        (
            f'{FIRST}."}},{{"Start":12.34,"End":15.0,"Content":"[Music]."',
            '},{"Start":15.0,"End":15.0,"Speaker":1,"Content":"',
        ),
        ('[{"Start time":0,"End time":7.5,"', 'Speaker ID":0,"Content":"'),
    ],
)
def test_the_rest_of_a_phrase_is_drafted(written, expected):
    assert propose(written)[1].startswith(expected)


def test_where_nothing_matches_the_text_is_guessed_to_end():
    draft, likely = propose(FIRST)
    assert draft.startswith('."},{"Start":12.34,') and likely == ""


def test_the_answers_own_end_replaces_the_start_in_a_prediction():
    rest = ',"End":19.5,"Speaker":2,"Content":"Then we go'
    prediction = FIRST.replace("12.34", "9.9") + ' left."},{"Start":9.9' + rest
    assert propose(FIRST, prediction)[0] == ' left."},{"Start":12.34' + rest


def test_a_prediction_that_has_been_right_is_followed_as_it_is():
    rest = ' left."},{"Start":20.5,"End":21.0,"Content":"[Music]"}]'
    assert propose(FIRST, FIRST + rest)[0] == rest


def test_a_prediction_in_plain_text_gives_no_value():
    draft, _ = propose(f'{FIRST} left."', "So we left. Then we go")
    assert draft.startswith('},{"Start":12.34,"End":12.34,"Speaker":1,"Content":"')


def test_text_that_looks_like_a_key_follows_the_prediction():
    text = " said [Start] at that time, End and Content"
    assert propose(FIRST, FIRST.replace("4", "5") + text)[0] == text


@pytest.mark.parametrize(
    "phrase", [["1" * 128], [part for name in "abcde" for part in (Field(name), ",")]]
)
def test_too_large_a_template_is_refused(phrase):
    with pytest.raises(ValueError, match="Phrases may have"):
        Template.encode([phrase], encode)
