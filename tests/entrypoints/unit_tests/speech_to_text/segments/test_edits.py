# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An edit to a saved transcript keeps what it did not touch."""

import json
import random
from pathlib import Path

import pytest
import srt

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.word_diff import same_words

pytestmark = pytest.mark.skip_global_cleanup

SAVED = Path(__file__).with_name("saved")
SEEDS = range(25)
# So few that every word is said many times.
WORDS = "so we can see the plan and go on to it now yes no well I know".split()  # noqa: SIM905


def meeting(seed, count=12):
    """People who interrupt each other. Each word's probability is unique."""
    rng, segments, words, time = random.Random(seed), [], [], 20_000
    for index in range(count):
        speaker, start, own = str(index % 3), time, []
        time += rng.choice([0, 0, 150]) * (index > 0)
        for _ in range(rng.choice([1, 3, 8, 20])):
            end = time + rng.randrange(120, 500)
            own.append(
                {"word": rng.choice(WORDS), "start": time / 1000, "end": end / 1000}
                | {"speaker": speaker, "estimated": False}
                | {"probability": 1 / (2 + len(words) + len(own))}
            )
            time = end + rng.choice([0, 0, 0, 200])
        end += rng.choice([0, 300]) * (index > 0)
        text = " ".join(word["word"] for word in own)
        segments.append(
            {"start": start / 1000, "end": end / 1000, "speaker": speaker, "text": text}
        )
        words += own
        time = max(start + 100, end + rng.choice([-900, 0, 400, 4000]))
    text = " ".join(segment["text"] for segment in segments)
    return {"duration": time / 1000, "text": text, "segments": segments, "words": words}


def saved_again(answer):
    return json.loads(SavedTranscript.from_dict(answer).format("json"))


def marks(words, shift=0):
    return [
        (round(w["start"] + shift, 3), round(w["end"] + shift, 3), w.get("probability"))
        for w in words
    ]


def words_by_segment(answer):
    words = iter(answer["words"])
    return [[next(words) for _ in s["text"].split()] for s in answer["segments"]]


def join(segments):
    return segments[0] | {
        "end": max(segment["end"] for segment in segments),
        "text": " ".join(segment["text"] for segment in segments),
    }


def move(segments, shift):
    for segment in segments:
        segment["start"] += shift
        segment["end"] += shift


@pytest.mark.parametrize("seed", SEEDS)
def test_joined_segments_keep_their_words_times(seed):
    answer, rng = meeting(seed), random.Random(seed)
    first = rng.randrange(10)
    for stop in (first + 2, None):
        answer["segments"][first:stop] = [join(answer["segments"][first:stop])]
        saved = saved_again(answer)
        assert marks(saved["words"]) == marks(answer["words"])
        assert marks(saved_again(saved)["words"]) == marks(answer["words"])


@pytest.mark.parametrize("shift", [0.04, -0.5, 1.234, -19, 3600])
@pytest.mark.parametrize("seed", SEEDS)
def test_words_move_with_all_segments(seed, shift):
    answer = meeting(seed)
    cues = list(srt.parse(SavedTranscript.from_dict(answer).format("srt")))
    move(answer["segments"], shift)
    assert marks(saved_again(answer)["words"]) == marks(answer["words"], shift)
    moved = srt.parse(SavedTranscript.from_dict(answer).format("srt"))
    for old, new in zip(cues, moved, strict=True):
        assert (new.start - old.start).total_seconds() == pytest.approx(shift, abs=3e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_words_move_with_the_segments_after_a_cut(seed):
    answer = meeting(seed, 30)
    own = words_by_segment(answer)
    move(answer["segments"][10:], 90)
    expected = marks(sum(own[:10], [])) + marks(sum(own[10:], []), 90)
    assert marks(saved_again(answer)["words"]) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shift_and_corrections_may_be_made_at_once(seed):
    answer = meeting(seed)
    move(answer["segments"], 7.5)
    for segment in answer["segments"][1::2]:
        segment["text"] = " ".join(["Zoë", *segment["text"].split()[1:]])
    saved = saved_again(answer)["words"]
    assert [m[:2] for m in marks(saved)] == [m[:2] for m in marks(answer["words"], 7.5)]
    assert all(("probability" in word) != (word["word"] == "Zoë") for word in saved)


@pytest.mark.parametrize("seed", SEEDS)
def test_deleting_and_reordering_segments_moves_no_word(seed):
    answer, rng = meeting(seed), random.Random(seed)
    own, segments = words_by_segment(answer), answer["segments"]
    kept = rng.sample(range(12), 7)
    for order in (kept, sorted(kept)):
        answer["segments"] = [segments[index] for index in order]
        expected = [word for index in order for word in own[index]]
        assert marks(saved_again(answer)["words"]) == marks(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_speakers_in_the_segments_moves_no_word(seed):
    answer = meeting(seed)
    for segment in answer["segments"]:
        segment["speaker"] = f"Guest {segment['speaker']}"
    assert marks(saved_again(answer)["words"]) == marks(answer["words"])


@pytest.mark.parametrize("seed", SEEDS)
def test_case_and_punctuation_change_no_time(seed):
    answer, rng = meeting(seed), random.Random(seed)
    styles = [str.upper, str.title, "{},".format, "“{}?”".format, "({})".format]
    for segment in answer["segments"]:
        words = segment["text"].split()
        segment["text"] = " ".join(rng.choice(styles)(word) for word in words)
    saved = saved_again(answer)
    assert marks(saved["words"]) == marks(answer["words"])
    assert not any(word["estimated"] for word in saved["words"])


@pytest.mark.parametrize("seed", SEEDS)
def test_an_inserted_word_has_a_length_and_moves_one_neighbour_at_most(seed):
    answer, rng = meeting(seed), random.Random(seed)
    for segment in answer["segments"]:
        words = segment["text"].split()
        words.insert(rng.randint(0, len(words)), "um")
        segment["text"] = " ".join(words)
    saved, before = saved_again(answer), set(marks(answer["words"]))
    for segment, words in zip(saved["segments"], words_by_segment(saved)):
        edges = [time for word in words for time in (word["start"], word["end"])]
        edges = [segment["start"], *edges, segment["end"]]
        assert edges == sorted(edges)
        assert all(word["end"] - word["start"] > 0.02 for word in words)
        assert sum(mark not in before for mark in marks(words)) <= 2
    old = [word.get("probability") for word in saved["words"] if word["word"] != "um"]
    assert old == [word["probability"] for word in answer["words"]]


def talk(*segments):
    """Each word lasts a second."""
    words = "a b c d e f g h".split()  # noqa: SIM905
    return {
        "duration": 20,
        "segments": [dict(zip(("start", "end", "text"), s)) for s in segments],
        "words": [{"word": w, "start": i, "end": i + 1} for i, w in enumerate(words)],
    }


@pytest.mark.parametrize(
    ("segments", "starts"),
    [
        # A start is corrected.
        ([(0.3, 9, "a b c d e f g h")], [0.3, 1, 2, 3, 4, 5, 6, 7]),
        # A word goes to the next segment, whose times stay.
        ([(0, 4, "a b c"), (4, 10, "d e f g h")], [0, 1, 2, 4, 4.5, 5, 6, 7]),
        # One segment is moved.
        ([(0, 4, "a b c d"), (5, 9, "e f g h")], [0, 1, 2, 3, 5, 6, 7, 8]),
        # All are joined to the first, whose end stays.
        ([(0, 2, "a b c d e f g h")], [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75]),
        ([(0, 8, "a b-c d e f g h")], [0, 1, 3, 4, 5, 6, 7]),
    ],
)
def test_where_words_start_after_an_edit(segments, starts):
    assert [word["start"] for word in saved_again(talk(*segments))["words"]] == starts


def test_punctuation_that_divides_chinese_anew_changes_no_time():
    answer = json.loads((SAVED / "version_1.json").read_bytes())
    answer["segments"][3]["text"] = "我，们开始吧！"
    words = SavedTranscript.from_dict(answer).segments[3].words
    assert (words[0].text, words[0].start, words[0].end) == ("我，", 5.5, 5.75)
    assert (words[-1].text, words[-1].start) == ("吧！", 6.6)
    assert {word.probability for word in words} == {0.779}


def test_a_users_own_fields_are_kept():
    answer = meeting(0) | {"language": "de", "type": "interview", "case": {"n": 2**70}}
    answer["segments"][2]["note"] = None
    answer["words"][0]["tags"] = ["name"]
    answer["segments"][0]["text"] = answer["segments"][0]["text"].upper()
    move(answer["segments"], 5)
    saved = json.loads(
        SavedTranscript.from_dict(answer).rename({0: "A"}).format("json")
    )
    assert all(saved[name] == answer[name] for name in ("language", "type", "case"))
    assert [i for i, s in enumerate(saved["segments"]) if "note" in s] == [2]
    assert [word.get("tags") for word in saved["words"][:2]] == [["name"], None]


def test_the_language_that_a_transcript_is_saved_with_is_stored():
    text = SavedTranscript.from_dict(meeting(0)).format("json", language="de")
    assert SavedTranscript.from_json(text).language == "de"


@pytest.mark.parametrize("has_words", [True, False])
def test_an_edit_to_the_top_level_text_gets_a_message(has_words):
    answer = meeting(0) | ({} if has_words else {"words": None})
    assert SavedTranscript.from_dict(answer).warnings == []
    transcript = SavedTranscript.from_dict(answer | {"text": f"Oh {answer['text']}"})
    (warning,) = transcript.warnings
    assert "in the `text` of each segment" in warning.message
    assert (transcript.text, transcript.finish_reason) == (answer["text"], "stop")
    assert SavedTranscript.from_json(transcript.format("json")).warnings == []


def test_an_edit_to_a_segment_gets_no_message():
    answer = meeting(0)
    answer["segments"][0]["text"] += " too"
    assert saved_again(answer)["warnings"] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_any_edit_leaves_words_that_spell_their_segment_and_lie_in_it(seed):
    answer, rng = meeting(seed), random.Random(seed)
    for segment in answer["segments"]:
        words = segment["text"].split()
        at = rng.randint(0, len(words))
        words[at : at + rng.randrange(4)] = rng.choices([*WORDS, "…", "你好"], k=at % 5)
        segment["text"] = " ".join(words)
        segment["start"] += rng.choice([0, 0, -1, 0.1234])
        segment["end"] = max(segment["start"], segment["end"] + rng.choice([0, -2, 1]))
    for segment in SavedTranscript.from_dict(answer).segments:
        assert "".join(word.text for word in segment.words) == segment.text
        assert all(
            segment.start <= w.start <= w.end <= segment.end for w in segment.words
        )


class CountedWord(str):
    uses = 0

    def __hash__(self):
        CountedWord.uses += 1
        return super().__hash__()


@pytest.mark.parametrize("vocabulary", [1, 5, 1000])
def test_the_work_of_comparing_grows_as_the_length_does(vocabulary):
    def work(length):
        rng, CountedWord.uses = random.Random(0), 0
        old = [CountedWord(rng.randrange(vocabulary)) for _ in range(length)]
        new = [CountedWord("new") if i % 50 == 7 else w for i, w in enumerate(old)]
        assert len(same_words(old, new)) >= 0.97 * length
        return CountedWord.uses

    assert 0 < work(10_000) < 12 * work(1000)
