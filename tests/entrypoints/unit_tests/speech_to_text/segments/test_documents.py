# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as a Word document, and as a table for a spreadsheet."""

import csv
import io
import shutil
import subprocess
import time
import zipfile

import docx
import pytest
from lxml import etree

from .said import said

pytestmark = pytest.mark.skip_global_cleanup

GAP = "[Not transcribed 00:00:03 to 00:00:08]"
RECORDING = {"path": "audio/talk 1.wav", "size": 1, "sha256": "00"}
# What a spreadsheet would run, or would show as something else.
TRAPS = [
    *("=1+1", "+1", "-so", "@SUM(1)", '=HYPERLINK("x")', "＝1", "a;=1+1", '"=1"'),
    *("007", "1/2", "3-4", "12:30", "1e5", "50%", "$5", "(5)", "1,000", "2020."),
    *("May 5", "5 pm", "1 Jan 2020", "2020年5月1日", "TRUE", "#N/A"),
]


def document(transcript, **style):
    return docx.Document(io.BytesIO(transcript.to_bytes("docx", **style)))


def rows(transcript, **style):
    return list(csv.reader(io.StringIO(transcript.format("csv", **style))))


def test_a_document_has_styled_paragraphs_with_time_and_speaker():
    transcript = said(
        "Hello.", "Go on.", ("", GAP), ("Ada", "<Yes> & no."), recording=RECORDING
    )
    paragraphs = document(transcript).paragraphs
    assert [(p.style.name, p.text) for p in paragraphs] == [
        ("Title", "talk 1"),
        ("Speech", "[00:00:00]\tSpeaker 0: Hello. Go on."),
        ("Gap", GAP),
        ("Speech", "[00:00:08]\tAda: <Yes> & no."),
    ]
    styled = {run.style.name: run.text for run in paragraphs[-1].runs}
    assert (styled["Timestamp"], styled["Speaker"]) == ("[00:00:08]", "Ada:")
    plain = document(transcript, speaker_labels=False, title="").paragraphs
    assert plain[0].text == "[00:00:00]\tHello. Go on."


@pytest.mark.parametrize(
    ("text", "is_bidi", "right_to_left"),
    [
        ("نستخدم Red Hat 9 كل يوم.", True, "نستخدم  كل يوم."),
        ("He said שלום עולם, twice.", False, "שלום עולם"),
    ],
)
def test_paragraphs_and_runs_have_their_direction(text, is_bidi, right_to_left):
    (paragraph,) = document(said(("", text))).paragraphs
    assert bool(paragraph._p.xpath("w:pPr/w:bidi")) == is_bidi
    runs = [run.text for run in paragraph.runs if run.font.rtl]
    assert "".join(runs).strip() == right_to_left


@pytest.mark.parametrize(
    ("language", "text", "kind", "tag"),
    [
        (None, "你好", "eastAsia", "zh-CN"),
        ("zh_TW", "你好", "eastAsia", "zh-TW"),
        (None, "今日は", "eastAsia", "ja-JP"),
        (None, "안녕", "eastAsia", "ko-KR"),
        (None, "שלום", "bidi", "he-IL"),
        ("fa", "سلام", "bidi", "fa"),
        ("de", "Hallo", "val", "de"),
    ],
)
def test_a_document_names_the_language_that_chooses_its_fonts(
    language, text, kind, tag
):
    written = document(said(text, language=language))
    assert written.styles.element.xpath(f"w:docDefaults//w:lang/@w:{kind}") == [tag]
    assert written.settings.element.xpath(f"w:themeFontLang/@w:{kind}") == [tag]


def test_a_latin_name_stays_apart_from_a_latin_word_in_arabic():
    (paragraph,) = document(said(("Ada", "Linux هو النظام الذي نستخدمه"))).paragraphs
    assert "Ada:\N{RIGHT-TO-LEFT MARK} Linux" in paragraph.text


def test_characters_that_xml_forbids_are_left_out():
    transcript = said(("A\x01B", "a\x00b\x0bc\uffff"))
    written = document(transcript, title="Andr\udce9\ufffe" + "x" * 300)
    assert written.paragraphs[1].text == "[00:00:00]\tA B: a b c"


def test_a_document_has_no_author_and_no_date(monkeypatch):
    transcript = said("Hello.", recording=RECORDING)
    data = transcript.to_bytes("docx")
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        properties = etree.fromstring(file.read("docProps/core.xml"))
        assert [element.text for element in properties] == ["talk 1"]
        assert sum(name.startswith("docProps") for name in file.namelist()) == 1
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert transcript.to_bytes("docx") == data


def test_a_table_has_a_row_for_each_segment():
    transcript = said('Zoë, "so"\nyes.', ("", GAP), ("Ada", "I have 2."))
    assert transcript.to_bytes("csv").decode() == (
        "\ufefftime,start,end,speaker,text\r\n"
        '00:00:00,0.0,3.0,Speaker 0,"Zoë, ""so"" yes."\r\n'
        "00:00:03,3.0,8.0,,[Not transcribed 00:00:03 to 00:00:08]\r\n"
        "00:00:08,8.0,11.0,Ada,I have 2.\r\n"
    )
    assert rows(transcript, speaker_labels=False)[0] == ["time", "start", "end", "text"]


@pytest.mark.parametrize("text", TRAPS)
def test_a_cell_that_looks_like_a_formula_or_a_value_is_marked_as_text(text):
    _, row = rows(said((text, text), known_speaker_names=[text]))
    for cell in row[3:]:
        assert "\u2060" in cell and cell.replace("\u2060", "") == text


@pytest.mark.slow_test
@pytest.mark.skipif(not shutil.which("soffice"), reason="It needs LibreOffice.")
@pytest.mark.parametrize("separator", [",", ";"])
def test_libreoffice_reads_every_text_as_text(tmp_path, separator):
    transcript = said(*((text, text) for text in TRAPS), known_speaker_names=TRAPS)
    transcript.save(tmp_path / "talk.csv")
    # These options have it detect dates and run formulas, as Excel does.
    options = f"{ord(separator)},34,76,1,,1033,false,true,false,false,false,0,true"
    subprocess.run(
        ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"]
        + [
            "--headless",
            f"--infilter=CSV:{options}",
            "--convert-to",
            "fods",
            "talk.csv",
        ],
        cwd=tmp_path,
        check=True,
    )
    sheet = etree.parse(tmp_path / "talk.fods")
    assert not sheet.xpath("//@*[local-name()='formula']")
    kinds = sheet.xpath("//@*[name()='office:value-type']")
    assert len(kinds) > len(TRAPS)
    # Only a row's three times are values.
    values = len(kinds) - kinds.count("string")
    assert values == (3 * len(TRAPS) if separator == "," else 0)
