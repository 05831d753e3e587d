# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find and replace, splitting a segment, and a glossary's corrections."""

import random

import pytest

from vllm.entrypoints.speech_to_text.segments.edits.glossary import Glossary
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from .said import answer, check_whole, said, texts, times

pytestmark = pytest.mark.skip_global_cleanup

GAP = "[Not transcribed 00:00:01 to 00:00:06]"


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("A cat, a CAT and a catalog.", "cat", "dog", "A dog, a dog and a catalog."),
        ("Ada's and Ada’s, l'Ada", "ada", "Eda", "Eda's and Eda’s, l'Eda"),
        ("we can, we can't", "can", "Ken", "we Ken, we can't"),
        ("it’s so", "it's", "its", "its so"),
        ("on cooper  netties.", "cooper netties", "Kubernetes", "on Kubernetes."),
        ("a cooper. Netties", "cooper netties", "K", "a cooper. Netties"),
        ("a cafe\u0301, a cafe", "café", "bar", "a bar, a cafe"),
        ("die STRASSE", "Straße", "Gasse", "die Gasse"),
        ("C++ (or C)", "c++", r"\1", r"\1 (or C)"),
        (
            "Gonna go. Gonna be Gonna",
            "gonna",
            "going to",
            "Going to go. Going to be going to",
        ),
        ("Well, um, so um.", "um", "", "Well, so."),
        (
            "我们用库伯内提斯部署。",
            "库伯内提斯",
            "Kubernetes",
            "我们用Kubernetes部署。",
        ),
        ("我们用cooper部署。", "cooper", "K8s", "我们用K8s部署。"),
        ("ผมชื่อสมชายครับ", "สมชาย", "สมศักดิ์", "ผมชื่อสมศักดิ์ครับ"),
        ("쿠퍼를 씁니다", "쿠퍼", "쿠버", "쿠버를 씁니다"),
        ("राम और रामा", "राम", "श्याम", "श्याम और रामा"),
        ("anything", " ", "x", "anything"),
    ],
)
def test_whole_words_are_replaced(text, old, new, expected):
    replaced = said(text).replace(old, new)
    assert texts(replaced) == [expected]
    check_whole(replaced)


def test_matches_can_be_counted_and_replaced_one_by_one():
    transcript = said("Bill paid the bill.", "A bill.")
    matches = transcript.find("bill")
    assert [m.spans for m in matches] == [((0, 0, 4),), ((0, 14, 18),), ((1, 2, 6),)]
    assert len(transcript.find("Bill", match_case=True)) == 1
    replaced = transcript.replace_matches(matches[1:2], "check")
    assert texts(replaced) == ["Bill paid the check.", "A bill."]
    assert texts(transcript) == ["Bill paid the bill.", "A bill."]


def test_new_words_take_the_time_of_the_old_and_the_rest_keep_their_scores():
    replaced = said("so cooper netties so so").replace("cooper netties", "so")
    assert times(replaced) == [("so", 0, 1), ("so", 1, 3), ("so", 3, 4), ("so", 4, 5)]
    assert [w.probability for w in replaced.segments[0].words] == [0.5, None, 0.5, 0.5]
    assert [(t.text, t.logprob) for t in replaced.tokens[:2]] == [
        ("so ", -1),
        ("so", 0),
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["on cooper", "netties, yes"], ["on Kubernetes,", "yes"]),
        (["on cooper", "netties's pods"], ["on Kubernetes's", "pods"]),
        (["on cooper", "netties.", "Yes."], ["on Kubernetes.", "Yes."]),
        (["on cooper", ("1", "netties")], ["on cooper", "netties"]),
    ],
)
def test_a_phrase_runs_on_into_the_same_speakers_next_segment(lines, expected):
    transcript = said(*lines)
    replaced = transcript.replace("cooper netties", "Kubernetes")
    assert texts(replaced) == expected and times(replaced)[-1] == times(transcript)[-1]
    check_whole(replaced)


def test_a_gap_is_neither_searched_nor_split():
    transcript = said("Not", ("", GAP))
    assert texts(transcript.replace("not", "Knot")) == ["Knot", GAP]
    with pytest.raises(ValueError, match="not transcribed"):
        transcript.split(1, 4)


@pytest.mark.parametrize("seed", range(20))
def test_any_replacement_leaves_a_whole_transcript(seed):
    rng, words = random.Random(seed), ["a", "b,", "c.", "(a)", "你好", "世界。", "a's"]

    def phrase(least, most):
        return " ".join(rng.choices(words, k=rng.randint(least, most)))

    transcript = said(*(phrase(1, 6) for _ in range(8)))
    for _ in range(4):
        transcript = transcript.replace(phrase(1, 2), phrase(0, 3))
        check_whole(transcript)


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        (8, [("Yes, so.", 0, 2), ("Then go.", 2, 4)]),
        (9, [("Yes, so.", 0, 2), ("Then go.", 2, 4)]),
        (11, [("Yes, so. Th", 0, 2.5), ("en go.", 2.5, 4)]),
    ],
)
def test_a_segment_is_split_at_its_words_times(offset, expected):
    split = said("Yes, so. Then go.", "End.").split(0, offset)
    assert [(s.text, s.start, s.end) for s in split.segments] == [
        *expected,
        ("End.", 4, 5),
    ]
    check_whole(split)


def test_a_transcript_without_words_can_be_edited():
    transcript = SavedTranscript.from_dict(answer("ab ab") | {"words": None})
    edited = transcript.replace("ab", "cd").split(0, 2)
    assert texts(edited) == ["cd", "cd"] and not times(edited)
    assert 0 < edited.segments[0].end <= edited.segments[1].start < 2


@pytest.mark.parametrize("offset", [-1, 0, 4, 99])
def test_a_split_needs_text_on_both_sides(offset):
    with pytest.raises(ValueError, match="both sides"):
        said("Yes.").split(0, offset)


@pytest.mark.parametrize(
    ("lines", "text", "expected"),
    [
        ("Ada -> Ada Lovelace", "Ada, Ada Lovelace", "Ada Lovelace, Ada Lovelace"),
        ("Ada -> Ada Lovelace\nAda King", "Ada, Ada King", "Ada Lovelace, Ada King"),
        ("vllm -> vLLM", "VLLM or vLLM", "vLLM or vLLM"),
        ("york -> York\nnew york -> NYC", "in new york, york", "in NYC, York"),
        ("a -> b\nb c -> d", "so a c", "so d"),
        ("apel -> Apple", "an apple by apel", "an apple by Apple"),
        ("going -> going to", "Going on", "Going to on"),
        ("北大 -> 北大附中", "我在北大。", "我在北大附中。"),
    ],
)
def test_a_glossary_corrects_once_however_often_it_is_applied(lines, text, expected):
    glossary = Glossary.parse(lines)
    once, counts = said(text).correct(glossary)
    twice, more = once.correct(glossary)
    assert texts(once) == texts(twice) == [expected]
    assert any(counts.values()) and more == dict.fromkeys(glossary.corrections, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("arrow", ["->", " → ", "\t=>\t", " –> "])
def test_a_glossary_is_read_as_people_save_it(tmp_path, encoding, arrow):
    text = f"# Ours\r\n\r\n C# \r\nZoë\r\ncooper\u00a0 netties{arrow}Kubernetes"
    (tmp_path / "terms").write_bytes(text.encode(encoding))
    expected = Glossary(["C#", "Zoë"], {"cooper netties": "Kubernetes"})
    assert Glossary.load(tmp_path / "terms") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb ->", "Line 2 needs text on both sides"),
        ("a -> b -> c", "Line 1 has more than one"),
        ("a\tb", "Line 1 has a tab"),
        ("a -> b\nA -> c", "Line 2 corrects what is already corrected to 'b'"),
        ("a -> b\nb -> a", "keep bringing"),
    ],
)
def test_a_glossary_that_is_unclear_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Glossary.parse(text)
