# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which answers are loops, and that a transcript never takes anything back."""

import json
import random

import pytest

from vllm.entrypoints.speech_to_text.segments.transcript import TextDelta, Transcript
from vllm.model_executor.models.vibevoice_asr_parser import VibeVoiceAsrSegmentParser

from .test_parser import cut_up

SENTENCE = "We will come back to the budget for the third quarter after the break."
OPENING = (0, 2, 0, "Good morning.")


def answer(*segments):
    keys = ("Start", "End", "Speaker", "Content")
    items = [{k: v for k, v in zip(keys, s) if v is not None} for s in segments]
    return json.dumps(items, separators=(",", ":"), ensure_ascii=False)


def turns(texts, seconds=3, speaker=0):
    return [
        (2 + i * seconds, 2 + (i + 1) * seconds, speaker, text)
        for i, text in enumerate(texts)
    ]


def transcript(duration=3600):
    return Transcript(lambda: VibeVoiceAsrSegmentParser(duration))


def sent_text(news):
    return "".join(item.text for item in news if isinstance(item, TextDelta))


REAL = {
    "no, no, no": turns(["No, no, no, no, no, no, no, no, no, no, no, no."]),
    "chorus in a segment": turns([" ".join([SENTENCE] * 8)], seconds=40),
    "chorus of segments": turns(["Let it be, let it be.", "Whisper words."] * 8),
    "counting": turns([" ".join(map(str, range(300)))], seconds=200),
    "counting in segments": turns([str(i) for i in range(300)]),
    "agreeing": turns(["Yeah."] * 12),
    "long music": turns(["[Music]"] * 60, seconds=30, speaker=None),
    "in unison": [(2, 3, speaker, "Aye.") for speaker in range(3)],
}
# name: the segments, and the text that is good
LOOPS = {
    "word": (turns(["I saw" + " the" * 500]), "I saw the"),
    "character": (turns(["我们" + "的" * 900]), "我们的"),
    "long sentence": (turns([" ".join([SENTENCE] * 40)], seconds=20), SENTENCE),
    "sentence with all the time": (turns([" ".join([SENTENCE] * 99)], 3000), SENTENCE),
    "advancing segment": (turns([SENTENCE] * 100), SENTENCE),
    "advancing pair": (turns(["Thank you.", "Bye."] * 100), "Thank you. Bye."),
    "stuck segment": ([(2, 5, 0, SENTENCE)] * 6, SENTENCE),
    "music past the end": (turns(["[Music]"] * 200, 30, None), "[Music]"),
}


@pytest.mark.parametrize("case", REAL)
def test_real_repetition_passes(case):
    segments = [OPENING, *REAL[case]]
    result = transcript()
    news = result.feed(answer(*segments))
    assert not result.looping
    news += result.finish()
    assert [s.text for s in result.segments] == [s[3] for s in segments]
    assert sent_text(news) == result.text == " ".join(s[3] for s in segments)


@pytest.mark.parametrize("case", LOOPS)
def test_loop_is_caught_before_any_of_it_is_sent(case):
    segments, good = LOOPS[case]
    output = answer(OPENING, *segments)
    rng = random.Random(0)
    for chunks in ([output], cut_up(output, rng), cut_up(output, rng)):
        result = transcript()
        news = [item for chunk in chunks for item in result.feed(chunk)]
        assert result.looping
        news += result.finish(looped=True)
        assert sent_text(news) == result.text == f"Good morning. {good}"
        assert [n for n in news if not isinstance(n, TextDelta)] == result.segments
        assert " ".join(s.text for s in result.segments) == result.text


@pytest.mark.parametrize(
    ("case", "rest", "texts"),
    [
        ("word", ' end."}]', ["I saw the end."]),
        ("word", 'm."}]', ["I saw them."]),
        ("advancing segment", ',{"End":9,"Content":"Next."}]', [SENTENCE, "Next."]),
    ],
)
def test_going_on_after_a_loop_repeats_nothing(case, rest, texts):
    result = transcript()
    news = result.feed(answer(OPENING, *LOOPS[case][0]))
    news += result.rewind(result.good_length) + result.feed(rest) + result.finish()
    assert result.complete
    segments = [item.text for item in news if not isinstance(item, TextDelta)]
    assert segments == ["Good morning.", *texts]
    assert sent_text(news) == " ".join(segments)


def test_words_and_segments_come_as_they_are_decoded():
    result = transcript()
    assert sent_text(result.feed('[{"Start":0,"End":1,"Content":"one two th')) == "one two"
    assert result.feed('ree"}')[-1] == result.segments[0]
