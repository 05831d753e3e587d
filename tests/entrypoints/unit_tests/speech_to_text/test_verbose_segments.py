# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`verbose_json` has all of a chunk's text, whichever timestamps the model wrote."""

from types import SimpleNamespace

import pytest

from vllm.entrypoints.speech_to_text.base.serving import SpeechToTextBaseServing
from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionSegment
from vllm.logprobs import Logprob

pytestmark = [pytest.mark.cpu_test, pytest.mark.skip_global_cleanup]

END_TOKEN, FIRST_TIME = 999, 1000
TOKENIZER = SimpleNamespace(
    eos_token_id=END_TOKEN,
    encode=lambda text, add_special_tokens: [FIRST_TIME],
    decode=lambda ids: "".join(chr(id) for id in ids if id < END_TOKEN),
)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (["a", 2, 2, "b", 5], [(60, 62, "a"), (62, 65, "b")]),
        (["a", 2, 3], [(60, 62, "a")]),
        (["a", "b"], [(60, 70, "ab")]),
        (["a", 2, 3, "b"], [(60, 62, "a"), (63, 70, "b")]),
        (["a", 2, "b"], [(60, 70, "ab")]),
        (["a", 12, 12, "b"], [(60, 72, "a"), (72, 72, "b")]),
        ([], []),
    ],
)
@pytest.mark.parametrize("ending", [(END_TOKEN,), ()])
def test_text_that_no_timestamp_closes_ends_with_its_chunk(answer, expected, ending):
    ids = [ord(x) if isinstance(x, str) else FIRST_TIME + 50 * x for x in answer]
    tokens = (*ids, *ending) or (END_TOKEN,)
    segments = SpeechToTextBaseServing._get_verbose_segments(
        SimpleNamespace(tokenizer=TOKENIZER),
        tokens,
        [{id: Logprob(-1.0)} for id in tokens],
        SimpleNamespace(temperature=0),
        TranscriptionSegment,
        start_time=60,
        end_time=70,
    )
    assert [(s.start, s.end, s.text) for s in segments] == expected
