# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--glossary`, and the formats that are no plain text. A stand-in transcribes."""

import os
import shutil
from pathlib import Path

import docx
import pytest

from vllm.entrypoints.speech_to_text.command.record import read_output

from . import stand_in
from .folder import correct, read, shown

pytestmark = pytest.mark.usefixtures("made")

ALL = "in -o out --formats json txt"
GLOSSARY = "--glossary terms"


def write_glossary(*lines):
    Path("terms").write_text("\n".join(lines))


def test_terms_go_to_the_model_and_corrections_do_not(command, requests):
    write_glossary("Kubernetes", "take -> Scene", "Zoë")
    ran = command(f"in/talk.wav {GLOSSARY} --hotwords Ada")
    assert requests == [{"hotwords": "Ada, Kubernetes, Zoë"}]
    assert "Scene 1." in ran.out and "in/talk.wav: corrected take (1)." in ran.err


def test_a_longer_glossary_needs_no_model_and_keeps_corrections(command, made):
    write_glossary("take -> take two")
    command(f"in -o out {GLOSSARY}")
    assert "Take two 1." in read("out/talk.txt")
    correct("out/talk.json", "I take Ada.")
    mine = read("out/talk.json")

    write_glossary("take -> take two", "Ada -> Ada Lovelace", "Grace")
    ran = command(f"in -o out {GLOSSARY}")
    assert "I take Ada Lovelace." in read("out/talk.txt")
    assert "terms count only for what is transcribed now" in ran.err
    assert read("out/talk.kept-1.json") == mine

    before = shown()
    write_glossary("Ada -> Ada Lovelace", "absent -> present")
    for line in (f"in -o out {GLOSSARY}", "in -o out"):
        assert "1 already there" in command(line).err
    assert shown() == before and made == ["talk.wav"]


def test_a_transcript_is_kept_before_a_correction_changes_it(command):
    command(ALL)
    before = shown()
    write_glossary("take -> Act")
    command(f"{ALL} {GLOSSARY}")
    assert shown().keys() - before.keys() == {"talk.kept-1.json"}
    assert read("out/talk.kept-1.json") == before["talk.json"]

    write_glossary("take -> Scene")
    assert "add the line: Act -> Scene" in command(f"{ALL} {GLOSSARY}").err
    write_glossary("take -> Scene", "Act -> Scene")
    command(f"{ALL} {GLOSSARY}")
    assert "Scene 1." in read("out/talk.txt")


@pytest.mark.parametrize("folder", ["out", "final"])
def test_a_saved_transcript_is_corrected_in_its_outputs_alone(command, folder):
    command(ALL)
    saved, line = read("out/talk.json"), f"out -o {folder}"
    for right in ("Act", "Scene"):
        write_glossary(f"take -> {right}")
        assert "corrected take (1)." in command(f"{line} {GLOSSARY}").err
        assert f"{right} 1." in read(f"{folder}/talk.txt")
    assert "1 already there" in command(f"{line} {GLOSSARY}").err
    assert "1 already there" in command(line).err
    assert read("out/talk.json") == saved


def test_a_new_transcript_gets_every_correction(command):
    write_glossary("take -> Scene")
    command(f"{ALL} {GLOSSARY}")
    stand_in.record("in/talk.wav", 2)
    command(f"{ALL} {GLOSSARY}")
    assert "Scene 2." in read("out/talk.txt")


@pytest.mark.parametrize("flag", ["--glossary", "--redact"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\nb ->", "terms: Line 2 needs"), (b"Zo\xeb", "UTF-8"), (None, "No such file")],
)
def test_a_bad_list_is_refused_before_the_work(command, made, flag, content, message):
    if content:
        Path("terms").write_bytes(content)
    ran = command(f"{ALL} {flag} terms")
    assert (ran.status, made) == (2, []) and message in ran.err


def test_a_document_and_a_table_follow_the_json(command, made):
    line = f"{ALL} docx csv"
    command(line)
    assert "1 already there" in command(f"{line} --max-line-width 20").err
    document = docx.Document("out/talk.docx")
    document.add_paragraph("My note.")
    document.save("out/talk.docx")
    correct("out/talk.json")
    command("in -o out")
    for name in ("talk.docx", "talk.csv"):
        assert "Corrected." in read_output(Path("out", name))
    assert "My note." in read_output(Path("out/talk.kept-1.docx"))
    assert len(os.listdir("out")) == 6 and len(made) == 1


def test_a_gap_counts_until_it_is_typed_over_in_the_document(command):
    stand_in.record("in/talk.wav", 13)
    line = "in -o out --formats docx"
    assert command(line).status == command(line).status == 1
    document = docx.Document("out/talk.docx")
    document.paragraphs[-1].text = "Goodbye."
    document.save("out/talk.docx")
    assert command(line).status == 0


def test_the_users_own_document_in_a_folder_with_no_record_stays(command):
    command(ALL)
    shutil.rmtree("out/.vllm-transcribe")
    Path("out/talk.docx").write_text("Mine.")
    command(ALL)
    correct("out/talk.json")
    command(ALL)
    assert "Corrected." in read("out/talk.txt") and read("out/talk.docx") == "Mine."
