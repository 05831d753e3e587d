# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import random
from dataclasses import replace
from itertools import pairwise

import pytest
from wcwidth import wcswidth

from vllm.entrypoints.speech_to_text.segments.formats.cues import CueStyle, make_cues
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TimedWord,
)
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words

pytestmark = pytest.mark.skip_global_cleanup

ENGLISH = (
    "The ferry left the harbour a little after nine. Most of the passengers stayed "
    "below, because the wind had turned cold overnight. I went up on deck with a cup "
    "of tea and watched the lighthouse shrink behind us. Nobody spoke. By noon we "
    "could see the island, and the gulls had found us again."
)
CHINESE = (
    "我们今天讨论一下交通的问题，以及它对城市的影响。他说：“明天再谈吧！”大家都同意了。"
)
JAPANESE = "天気がいいですね。「東京タワー」で、ちょっとコーヒーを飲みたいです。"
THAI_WORDS = ["อากาศ", "ดี", "เรา", "ไป", "เที่ยว", "ทะเล", "กับ", "ครอบครัว"]
ODD = ["x" * 90, "👨‍👩‍👧", "—", "a-b-c-d-e-f-g-h", "«", "!", "é", "का" + "ा" * 12, "\n"]
SPEAKERS = ["0", "1", "12", None, "Ana", "山田" * 32, "Participant number " * 3 + "7"]


def timed(start, text, speaker="0", pace=0.3, pauses=None):
    """Each word takes `pace` seconds. `pauses` come after the words that they name."""
    words, at = [], start
    for word in split_words(text):
        words.append(TimedWord(word, at, at + pace))
        at += pace + (pauses or {}).get(word.strip(), 0)
    return Segment(start, words[-1].end, speaker, text, words=tuple(words))


def texts(segments, **style):
    return ["\n".join(cue.lines) for cue in make_cues(segments, CueStyle(**style))]


def squeezed(parts):
    return "".join("".join(parts).split())


def random_segments(rng):
    pool = ENGLISH.split() + ODD + [CHINESE, JAPANESE, "".join(THAI_WORDS * 2)]
    segments, start = [], 0.0
    for _ in range(rng.randint(1, 8)):
        text = " ".join(rng.choices(pool, k=rng.choice([1, 2, 8, 40]))) + "."
        pauses = {word: rng.uniform(0, 9) for word in rng.sample(pool, 4)}
        pace = rng.choice([0, 0.01, 0.3, 0.3, 0.3, 8])
        segment = timed(start, text, rng.choice(SPEAKERS), pace, pauses)
        segments.append(segment if rng.random() < 0.6 else replace(segment, words=()))
        start += (segment.end - start) * rng.choice([0, 0.5, 1, 1, 1.2])
    return segments


@pytest.mark.parametrize("seed", range(200))
def test_rules_hold_for_any_segments(seed):
    rng = random.Random(seed)
    segments = random_segments(rng)
    style = CueStyle(rng.choice([8, 9, 16, 42, 42, 500]), rng.choice([1, 2, 2, 3, 99]))
    cues = make_cues(segments, style)
    bare = make_cues(segments, style, labels_in_text=False)

    assert [cue.start for cue in cues] == sorted(cue.start for cue in cues)
    speaker = None
    for cue, plain in zip(cues, bare, strict=True):
        assert (cue.start, cue.end) == (plain.start, plain.end)
        assert 0 <= cue.start < cue.end <= cue.start + 7000
        for lines in (cue.lines, plain.lines):
            assert 1 <= len(lines) <= style.max_line_count
            assert all(line and line == " ".join(line.split()) for line in lines)
            assert max(map(wcswidth, lines)) <= style.max_line_width
        assert squeezed(cue.lines).endswith(squeezed(plain.lines))
        label = squeezed(cue.lines).removesuffix(squeezed(plain.lines))
        assert label[-1:] == (":" if cue.speaker not in (speaker, None) else "")
        speaker = cue.speaker

    for name in SPEAKERS:
        shown = f"Speaker {name}" if name and name.isdigit() else name
        own = [cue for cue in bare if cue.speaker == shown]
        assert all(a.end <= b.start for a, b in pairwise(own))
        said = squeezed(s.text for s in segments if s.speaker == name)
        assert squeezed(line for cue in own for line in cue.lines) == said


@pytest.mark.parametrize("seed", range(30))
def test_ordinary_speech_is_in_sync_without_flashes_or_lone_words(seed):
    rng = random.Random(seed)
    words = rng.choices(ENGLISH.split(), k=rng.randint(30, 150))
    pauses = {word: rng.uniform(0, 0.8) for word in rng.sample(words, 5)}
    segment = timed(5, " ".join(words), pace=rng.uniform(0.2, 0.6), pauses=pauses)
    at = 0
    for cue in make_cues([segment], CueStyle(), labels_in_text=False):
        own = " ".join(cue.lines).split()
        assert len(own) > 1 and own == words[at : at + len(own)]
        assert cue.end - cue.start >= 1000
        assert cue.start == pytest.approx(segment.words[at].start * 1000, abs=2)
        at += len(own)
        assert cue.end >= segment.words[at - 1].end * 1000 - 2
    assert at == len(words)


def test_cues_end_with_a_clause_and_lines_not_with_an_article():
    cues = texts([timed(0, ENGLISH)])
    assert all(a[-1] in ".," or b.startswith("and ") for a, b in pairwise(cues))
    last_words = {line.split()[-1] for cue in cues for line in cue.split("\n")}
    assert last_words.isdisjoint(["a", "the", "of"])


def test_lines_are_balanced():
    (cue,) = texts([Segment(0, 4, None, "word " * 10)])
    assert cue.split("\n") == ["word word word word word"] * 2


def test_a_pause_attracts_a_break():
    text = " ".join(f"word{letter}" for letter in "abcdefghijklmnopqr")
    for last in ("wordg", "wordk"):
        first, _ = texts([timed(0, text, None, pauses={last: 0.6})])
        assert first.endswith(last)


def test_a_title_is_not_the_end_of_a_sentence():
    text = "We went across town to see Dr. Okafor about the results"
    assert "Dr. Okafor" in texts([timed(0, text, None)])[0]


def test_no_cue_hangs_through_a_long_pause():
    segment = timed(0, "Let me think about it and call you back", pauses={"it": 5})
    first, second = make_cues([segment], CueStyle())
    assert first.end < 2500
    assert (second.start, second.lines) == (6500, ["and call you back"])


def test_a_last_word_after_a_long_pause_is_no_flash():
    segment = timed(0, "Let me think about it. Yes.", pauses={"it.": 9})
    _, last = make_cues([segment], CueStyle())
    assert (last.end - last.start, last.lines) == (1000, ["Yes."])


@pytest.mark.parametrize("end", [1.2, 8.0])
def test_a_short_segment_keeps_its_own_times(end):
    words = (TimedWord("Yes.", 1.05, 1.1), TimedWord(" Fine.", 1.1, 1.15))
    (cue,) = make_cues([Segment(1, end, "0", "Yes. Fine.", words=words)], CueStyle())
    assert (cue.start, cue.end) == (1000, end * 1000)


def test_long_music_is_announced_once():
    (cue,) = make_cues([Segment(10, 90, None, "[Music]")], CueStyle())
    assert (cue.start, cue.end, cue.lines) == (10_000, 17_000, ["[Music]"])


def test_text_without_time_is_still_shown_long_enough_to_read():
    cues = make_cues([Segment(4, 4, "0", ENGLISH)], CueStyle())
    assert cues[0].start == 4000
    assert min(cue.end - cue.start for cue in cues) >= 1000


@pytest.mark.parametrize("width", range(8, 44, 3))
@pytest.mark.parametrize("text", [CHINESE, JAPANESE])
def test_lines_start_and_end_as_chinese_and_japanese_allow(text, width):
    lines = "\n".join(texts([timed(0, text * 3, None)], max_line_width=width)).split(
        "\n"
    )
    assert "".join(lines) == text * 3
    assert not [line for line in lines if line[0] in "，。、！：”」ーっょ"]
    assert not [line for line in lines if line[-1] in "“「"]


@pytest.mark.parametrize("width", [8, 13, 20, 42])
def test_thai_breaks_between_words(width):
    words = THAI_WORDS * 6
    cues = texts([Segment(0, 20, None, "".join(words))], max_line_width=width)
    done = ""
    for line in "\n".join(cues).split("\n"):
        done += line
        assert done in {"".join(words[:n]) for n in range(len(words) + 1)}


def test_speakers_are_named_where_they_change():
    segments = [Segment(i, i + 1, s, "Hi") for i, s in enumerate([*"001", None, "1"])]
    assert texts(segments) == [
        "Speaker 0: Hi",
        "Hi",
        "Speaker 1: Hi",
        "Hi",
        "Speaker 1: Hi",
    ]
    assert texts(segments, speaker_labels=False) == ["Hi"] * 5


def test_two_speakers_at_once_keep_their_times():
    segments = [timed(0, ENGLISH), Segment(4, 4.5, "1", "Really?")]
    cues = make_cues(segments, CueStyle())
    (i,) = [i for i, cue in enumerate(cues) if cue.speaker == "Speaker 1"]
    assert (cues[i].start, cues[i].end) == (4000, 4500)
    assert cues[i - 1].end == cues[i + 1].start
    assert cues[i + 1].lines[0].startswith("Speaker 0:")


@pytest.mark.parametrize(
    ("speaker", "style", "expected"),
    [
        ("007", {"names": frozenset(["007"])}, "007: Good day"),
        ("007", {}, "Speaker 007: Good day"),
        ("3", {"max_line_width": 8}, "3:\nGood day"),
        ("Participant 12", {"max_line_width": 10}, "Part…t 12:\nGood day"),
        ("山田太郎さん", {"max_line_width": 10}, "山田…さん:\nGood day"),
    ],
)
def test_labels(speaker, style, expected):
    assert texts([Segment(0, 1, speaker, "Good day")], **style) == [expected]


@pytest.mark.parametrize("limits", [(7, 2), (-1, 2), (42, 0)])
def test_impossible_limits_are_refused(limits):
    with pytest.raises(ValueError, match="max_line_"):
        CueStyle(*limits)


@pytest.mark.parametrize(
    ("language", "before", "after"),
    [
        (None, "Bringt bitte noch etwas zu essen mit, z.", "B. Kuchen und Salat."),
        (None, "Bringt bitte noch etwas zu essen mit, z. B.", "Kuchen und Salat."),
        (None, "Wir sehen uns dann erst wieder am 3.", "Tag der langen Reise."),
        (None, "Wir sehen uns dann wieder Montag, 3.", "August, in der Stadt."),
        (None, "Vi ses nok sammen igjen her den 17.", "mai klokken ti."),
        (None, "It was written long ago by J. R.", "Tolkien in Oxford."),
        (None, "The book was written long ago by J.R.", "Tolkien in Oxford."),
        (None, "Эту книгу давно написал Л. Н.", "Толстой в своём имении."),
        ("it-IT", "Ieri sera abbiamo parlato con il dott.", "Bianchi del lavoro."),
        ("en", "Yesterday we spoke at length with Capt.", "Miller about the ship."),
    ],
)
@pytest.mark.parametrize("width", [32, 42])
def test_no_line_ends_at_an_abbreviation(language, before, after, width):
    segment = timed(0, f"{before} {after}")
    lines = texts([segment], language=language, max_line_width=width, max_line_count=1)
    assert len(lines) > 1 and not any(line.endswith(".") for line in lines[:-1])


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        (None, "In the end the total came to 42."),
        (None, "Nobody was as surprised as I."),
        ("en", "For the moment that was really all."),
        ("de", "Das alles liegt doch nur an mir."),
        ("no such/language@", "And so we all went back home."),
    ],
)
def test_a_short_last_word_still_ends_its_sentence(language, sentence):
    segment = timed(0, f"{sentence} We went on talking for a while.")
    style = {"language": language, "max_line_count": 1, "speaker_labels": False}
    assert texts([segment], **style)[0] == sentence


@pytest.mark.parametrize("space", "\u00a0\u202f\u2007")
@pytest.mark.parametrize("width", [0, *range(12, 30)])
def test_no_break_spaces_hold_a_word_together(space, width):
    number = space.join(["2", "500", "000"])
    segment = timed(0, f"La ville compte environ {number} habitants cette année.")
    assert f" {number}" in [word.text for word in segment.words]
    assert any(number in cue for cue in texts([segment], max_line_width=width))
