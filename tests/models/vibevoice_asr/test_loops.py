# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which answers are loops, and that a transcript never takes anything back."""

import json
import random

import pytest

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.parser import (
    VibeVoiceAsrSegmentParser,
)
from vllm.entrypoints.speech_to_text.segments.decoding.answer import Answer
from vllm.entrypoints.speech_to_text.segments.decoding.loops import _RepeatFinder
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TextDelta,
)

from .test_parser import cut_up, mutate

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
    return Answer(lambda: VibeVoiceAsrSegmentParser(duration))


def sent_text(events):
    return "".join(item.text for item in events if isinstance(item, TextDelta))


REAL = {
    "no, no, no": turns(["No, no, no, no, no, no, no, no, no, no, no, no."]),
    "chorus in a segment": turns([" ".join([SENTENCE] * 8)], seconds=40),
    "chorus of segments": turns(["Let it be, let it be.", "Whisper words."] * 8),
    "counting": turns([" ".join(map(str, range(300)))], seconds=200),
    "counting in segments": turns([str(i) for i in range(300)]),
    "agreeing": turns(["Yeah."] * 12),
    "long music": turns(["[Music]"] * 60, seconds=30, speaker=None),
    "in unison": [(2, 3, speaker, "Aye.") for speaker in range(8)],
    "music with a speaker": turns(["[Music]"] * 60, seconds=30),
    "music and silence": turns(["[Music]", "[Silence] [Noise]"] * 30),
    "listening": [(2, 30, 0, SENTENCE)]
    + [(start, start + 0.5, 1, "Yeah.") for start in (3, 8, 13, 18)],
    "listening for long": [(2, 200, 0, SENTENCE)]
    + [(start, start + 0.5, 1, "Mm-hm.") for start in range(3, 200, 5)],
    "Japanese with the time": turns(["そうですね。" * 40], seconds=40),
    "English at the Japanese loop's rate": turns(["I see. " * 39 + "So."], seconds=10),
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
    "stuck music": ([(2, 5, 0, "[Music]")] * 6, "[Music]"),
    "stuck pair": (turns(["One.", "Two."]) * 6, "One. Two."),
    "no speaker": (turns([SENTENCE] * 30, speaker=None), SENTENCE),
    "few copies up to the end": (turns([SENTENCE] * 9, seconds=600), SENTENCE),
    "Japanese": (turns(["そうですね。" * 40], seconds=10), "そうですね。"),
    "Chinese": (turns(["我们再看一下" * 40], seconds=10), "我们再看一下"),
    "Korean": (turns(["감사합니다. " * 40], seconds=10), "감사합니다."),
    "Khmer": (turns(["សួស្តី" * 90], seconds=10), "សួស្តី"),
    "after a wrong end": (
        [(2, 3000, 1, "Well."), *turns(["Thank you."] * 30)],
        "Well. Thank you.",
    ),
    "with a wrong start": (
        [(3601, 3605, 0, "I saw" + " the" * 200), (5, 6, 0, "Next.")],
        "",
    ),
}


@pytest.mark.parametrize("case", REAL)
def test_real_repetition_passes(case):
    segments = [OPENING, *REAL[case]]
    result = transcript()
    events = result.feed(answer(*segments))
    assert not result.looping
    events += result.finish()
    assert [s.text for s in result.segments] == [s[3] for s in segments]
    assert sent_text(events) == result.text == " ".join(s[3] for s in segments)


@pytest.mark.parametrize("case", LOOPS)
def test_loop_is_caught_before_any_of_it_is_sent(case):
    segments, good = LOOPS[case]
    output = answer(OPENING, *segments)
    rng = random.Random(0)
    for chunks in ([output], cut_up(output, rng), cut_up(output, rng)):
        result = transcript()
        events = [item for chunk in chunks for item in result.feed(chunk)]
        assert result.looping
        events += result.finish(looped=True)
        assert sent_text(events) == result.text == f"Good morning. {good}".strip()
        assert [n for n in events if not isinstance(n, TextDelta)] == result.segments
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
    events = result.feed(answer(OPENING, *LOOPS[case][0]))
    events += result.rewind(result.good_length) + result.feed(rest) + result.finish()
    assert result.complete
    segments = [item.text for item in events if not isinstance(item, TextDelta)]
    assert segments == ["Good morning.", *texts]
    assert sent_text(events) == " ".join(segments)


def test_words_and_segments_come_as_they_are_decoded():
    result = transcript()
    assert (
        sent_text(result.feed('[{"Start":0,"End":1,"Content":"one two th')) == "one two"
    )
    assert result.feed('ree"}')[-1] == result.segments[0]


def test_long_music_is_sent_as_it_comes():
    result = transcript()
    result.feed(answer(*turns(["[Music]"] * 30))[:-1])
    assert [segment.speaker for segment in result.segments] == [None] * 30


def test_going_past_the_end_ends_decoding():
    result = transcript(duration=10)
    late = [(10.5, 20, 0, "One."), (20, 31, 0, "Two."), (31, 40, 0, "Three.")]
    output = answer((0, 10, 0, "Hello."), *late)
    result.feed(output[: output.index("Two") + 3])
    assert result.ended
    result.finish()
    assert (result.text, result.dropped_segments) == ("Hello.", 2)
    assert result.complete and result.ended
    assert not result.lost_text and result.cut_off is None


def test_music_past_the_end_is_no_loop_and_no_dropped_speech():
    result = transcript(duration=302)
    result.feed(answer(*turns(["[Music]"] * 20, seconds=30))[:-1])
    assert result.ended and not result.looping
    assert (len(result.segments), result.dropped_segments) == (10, 0)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ('[{"Start":1,"End":9,"Content":"one tw', (1, 9, "one tw")),
        ('[{"Start":5,"End":9,"Content":"one tw', (5, 9, "one tw")),
        ('[{"Start":1,"End":9,"Content":"a' + " the" * 200, (1, 9, "a the")),
        ('[{"Start":5,"End":9,"Content":"one"}', None),
        ('[{"Start":5,"End":9,"Content":"one"},{"Start":9,"Content":"', None),
        ('[{"Start":1,"End":9,"Content":"one"},{"Start":11,"Content":"two', None),
        (answer(*[(2, 5, 0, SENTENCE)] * 6), None),
    ],
)
def test_cut_off_is_the_segment_whose_text_was_left_open(output, expected):
    result = transcript(duration=10)
    events = result.feed(output)
    events += result.finish(looped=result.looping)
    assert not (result.complete or result.lost_text)
    if expected is None:
        assert result.cut_off is None
    else:
        assert result.cut_off is events[-1] is result.segments[-1]
        assert (events[-1].start, events[-1].end, events[-1].text) == expected


def test_text_that_cannot_be_read_is_reported():
    result = transcript()
    result.feed('[{"End":1,"Content":"one"} two {"End":2,"Content":"three"}')
    assert result.has_unreadable_text and not result.lost_text
    result.feed("]")
    result.finish()
    assert result.lost_text and not result.complete
    assert result.text == "one three"


def wild_answer(rng):
    """Has wrong times, loops and damage, for a recording of 20 s."""
    segments = []
    for start in range(0, 4 * rng.randint(1, 8), 4):
        times = [start, start + 4]
        if rng.random() < 0.3:
            times = [rng.choice([*times, 0, 21, 25, 500]) for _ in times]
        text = rng.choice(["Yes.", "[Music]", SENTENCE, "So" + " well then" * 40])
        segments += [(*times, rng.randrange(2), text)] * rng.choice([1, 1, 1, 5])
    output = answer(*segments)
    return mutate(output, rng) if rng.random() < 0.3 else output


def test_what_is_sent_is_the_transcript_however_it_is_cut_up_or_retried():
    rng = random.Random(0)
    for _ in range(200):
        output, retry = wild_answer(rng), wild_answer(rng)
        retry = retry[rng.randrange(len(retry)) :]
        outcomes = []
        for chunks in ([output], cut_up(output, rng)):
            result = transcript(duration=20)
            events = [event for chunk in chunks for event in result.feed(chunk)]
            if result.looping:
                events += result.rewind(result.good_length) + result.feed(retry)
            events += result.finish(looped=result.looping)
            outcomes.append((events, result.complete, result.ended, result.cut_off))
        assert outcomes[0] == outcomes[1], output
        segments = [event for event in events if isinstance(event, Segment)]
        assert segments == result.segments
        assert sent_text(events) == " ".join(s.text for s in segments), output
        assert [s.start for s in segments] == sorted(s.start for s in segments)
        assert all(0 <= s.start <= s.end <= 20 for s in segments)


def test_repeats_are_those_that_comparing_every_period_finds():
    rng = random.Random(0)
    items, finder, runs = [], _RepeatFinder(), {}
    while len(items) < 1300:
        for item in rng.choices("abc", k=rng.randint(1, 5)) * rng.randint(1, 6):
            runs = {
                period: runs.get(period, 0) + 1
                for period in range(1, min(len(items), 1000) + 1)
                if items[-period] == item
            }
            period = max(runs, key=runs.get, default=1)
            assert finder.push(item) == (runs.get(period, 0), period)
            items.append(item)
