# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""No listed name is left anywhere in a redacted transcript."""

import io
import json
import random
import unicodedata
import zipfile

import pytest
import regex as re

from vllm.entrypoints.speech_to_text.segments.edits.redaction import Redaction
from vllm.entrypoints.speech_to_text.segments.saved import FORMATS, SavedTranscript

from .said import answer, check_whole, said, texts, times

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Ada", "ADA, ada's, Ada’s, Adaʼs, d'Ada", "X, X's, X’s, Xʼs, d'X"),
        ("Ada", "Adam in Canada", "Adam in Canada"),
        ("Ada", "ada_2@x.org, InterviewAda, A-D-A", "X_2@x.org, InterviewX, X"),
        ("Ada", "Ａｄａ, A\u00adda", "X, X"),
        ("Anna", "Annas Buch, Anna'nın", "Xs Buch, X'nın"),
        ("Don", "Don, don't", "X, don't"),
        ("Ye", "Yes, Ye", "Yes, X"),
        ("José", "Jose, Jose\u0301, JOSÉ", "X, X, X"),
        ("Işık", "IŞIK, Isik", "X, X"),
        ("Ada Lovelace", "Ada... Lovelace or Ada-Lovelace", "X or X"),
        ("Mary-Ann O'Neil", "Mary Ann O’Neil, Maryann Oneil", "X, X"),
        ("Ada, Ada Lovelace", "Ada Lovelace, Ada", "X, X"),
        ("张伟", "我是张伟的同事，张 伟。", "我是X的同事，X。"),
        ("Ada", "我是Ada的同事", "我是X的同事"),
        ("タナカ", "ﾀﾅｶさんです", "Xさんです"),
        ("철수", "김철수가 왔다", "김X가 왔다"),
        ("أحمد", "قال احمد ولأَحْمَد", "قال X ولX"),
        ("فاطمة", "فاطمه", "X"),
        ("דוד", "אמרתי לדוד", "אמרתי לX"),
        ("555 0123", "call 555-0123, not 555-01234", "call X, not 555-01234"),
    ],
)
def test_a_name_is_found_however_it_is_written(name, text, expected):
    redacted, _ = said(text).redact(Redaction.parse(f"{name} -> X"))
    assert texts(redacted) == [expected]
    check_whole(redacted)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["I met Ada.", "Lovelace's son."], ["I met X's", "son."]),
        (["I met Ada", ("1", "Lovelace? Yes.")], ["I met X?", "Yes."]),
        (["I met Ada", ("1", "Mm."), "Lovelace then."], ["I met X", "Mm.", "then."]),
        (["Ada Love-", "lace then."], ["X", "then."]),
        (["我是张。", "伟的同事"], ["我是X", "的同事"]),
    ],
)
def test_a_name_is_found_across_segments(lines, expected):
    transcript = said(*lines)
    redacted, report = transcript.redact(Redaction.parse("Ada Lovelace, 张伟 -> X"))
    assert texts(redacted) == expected and report.found.total() == 1
    assert times(redacted)[-1] == times(transcript)[-1]


def test_the_report_counts_each_name_and_tells_of_similar_words():
    redaction = Redaction.parse("Ada Lovelace\nGrace\nBabbage")
    transcript = said(
        ("Grace", "Ada Lovelace, or Lovelace, met Grace and Graces."), "Adam And Babage"
    )
    redacted, report = transcript.redact(redaction)
    assert (
        redacted.text
        == "[Name 1], or Lovelace, met [Name 2] and [Name 2]s. Adam And Babage"
    )
    assert dict(report.found) == {"Ada Lovelace": 1, "Grace": 3, "Babbage": 0}
    assert report.similar == {"Lovelace": 1, "Adam": 1, "Babage": 1}


def test_speakers_with_one_label_stay_apart_and_absent_ones_are_not_named():
    known = ["Ada", "Grace", "Hedy"]
    transcript = said(("Ada", "A."), ("Grace", "B."), known_speaker_names=known)
    redacted, _ = transcript.redact(Redaction.parse("Ada, Grace -> X"))
    assert redacted.speakers == redacted.known_speaker_names == ["X", "X (2)"]


def test_a_note_on_a_name_goes_and_other_notes_stay():
    saved = answer("Hello Ada", phone=5550123, take=2)
    saved["words"][0]["note"], saved["words"][1]["note"] = "to Ada", "eɪdə"
    redaction = Redaction.parse("Ada, 555 0123 -> X")
    fields = SavedTranscript.from_dict(saved).redact(redaction)[0].to_dict()
    assert [word.get("note") for word in fields["words"]] == ["to X", None]
    assert (fields["phone"], fields["take"], fields["redacted"]) == ("X", 2, True)


@pytest.mark.parametrize("format", FORMATS)
def test_a_copy_is_not_saved_over_its_original(tmp_path, format):
    transcript = said("Ada")
    transcript.save(tmp_path / "talk.json")
    redacted, _ = transcript.redact(Redaction.parse("Ada"))
    with pytest.raises(ValueError, match="talk.json is not redacted"):
        redacted.save(tmp_path / f"talk.{format}")
    for name in ("copy.json", f"copy.{format}"):
        redacted.save(tmp_path / name)
    assert SavedTranscript.load(tmp_path / "talk.json").text == "Ada"


def test_a_files_name_is_searched_inside_its_words_and_stays_a_name():
    redaction = Redaction.parse("Ada Lovelace -> ../[P/1]")
    assert redaction.file_name("talkadalovelace2") == "talkP 12"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Nobody", "no name"),
        ("Ada = P1", "Line 1 has a =. Put ->"),
        ("\x1b[32mAda", "Line 1 has a control character"),
        ("Ada -> P1\nAda King, ada -> P2", "Line 2 has 'ada', whose label is already"),
        ("Ada\tP1", "Line 1 has a tab"),
        ("Ada -> Grace\nGrace -> Hedy", "The label 'Grace' has the name 'Grace'"),
    ],
)
def test_a_list_that_could_leak_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Redaction.parse(text)


NAMES = ["Zoë Quarrington", "Vojtěch", "O'Flaherty", "Дмитрий", "欧阳修", "عبد الرحمن"]
FILLERS = ["so", "well,", "then.", "我们", "你好。", "نعم", "(yes)", "42"]
SHA256 = "5e" * 32


def bare(text):
    return re.sub(r"[\W_\p{M}]", "", unicodedata.normalize("NFKD", text).casefold())


def make_interview(rng):
    """Names stand in every field, written in many ways and cut by segments."""

    def name():
        case = rng.choice([str, str.upper, str.lower])
        form = rng.choice(["NFC", "NFD"])
        return unicodedata.normalize(form, case(rng.choice(NAMES)))

    def mention():
        shape = rng.choice(["{}", "{}'s", "{}’s", "“{}”", "{},", "ex-{}", "的{}的"])
        return shape.format(name().replace("'", rng.choice("'’")))

    text = " ".join(rng.choice([mention(), *rng.sample(FILLERS, 2)]) for _ in range(90))
    places = [found.start() for found in re.finditer(r" |(?<=\p{Han})\p{Han}", text)]
    cuts = [0, *sorted(rng.sample(places, 30)), len(text)]
    speakers = ["0", name(), f"{mention()} mother"]
    lines = [(rng.choice(speakers), text[a:b].strip()) for a, b in zip(cuts, cuts[1:])]
    saved = answer(
        *lines,
        known_speaker_names=[*speakers[1:], name()],
        recording={"path": f"{name()}/{name()}_1.wav", "size": 1, "sha256": SHA256},
        warnings=[{"code": "note", "message": f"Not found: {name()}."}],
        about={name(): [mention(), {"mail": f"{name()}@example.org"}]},
    )
    for part in rng.sample(saved["segments"], 5) + rng.sample(saved["words"], 9):
        part["note"] = mention()
    return SavedTranscript.from_dict(saved)


def find_leaks(transcript):
    """Look at each file's letters alone, so that nothing between them hides a name."""
    fields = transcript.to_dict()
    views = [
        bytes(byte for token in fields["logprobs"] for byte in token["bytes"]).decode(),
        "".join(token["token"] for token in fields["logprobs"]),
        "".join(word["word"] for word in fields["words"]),
        json.dumps(fields, ensure_ascii=False),
        transcript.format("txt", speaker_labels=False),
    ]
    for format in FORMATS:
        data = transcript.to_bytes(format, max_line_width=12)
        if format == "docx":
            with zipfile.ZipFile(io.BytesIO(data)) as file:
                data = b"".join(map(file.read, file.namelist()))
            views.append(re.sub("<[^>]*>", "", data.decode()))
        views.append(data.decode())
    letters = list(map(bare, views))
    return {s for s in [*NAMES, SHA256] if any(bare(s) in view for view in letters)}


@pytest.mark.parametrize("seed", range(12))
def test_no_listed_name_survives_in_any_format(seed):
    transcript = make_interview(random.Random(seed))
    assert len(find_leaks(transcript)) > 5
    before = transcript.format("json")
    redacted, _ = transcript.redact(Redaction.parse("\n".join(NAMES)))
    assert not find_leaks(redacted)
    assert transcript.format("json") == before
    check_whole(redacted)
