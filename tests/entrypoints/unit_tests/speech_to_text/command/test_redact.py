# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--redact` makes a folder that can be handed over. A stand-in transcribes."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.command import redacted_folder
from vllm.entrypoints.speech_to_text.command.record import read_output

from . import stand_in
from .folder import correct, edit, read, shown

FORMATS = "--formats json txt srt vtt csv docx"
REDACT = "out -o shared --redact names"
FOLDERS = Path(__file__).with_name("folders")


def write_names(*lines):
    Path("names").write_text("\n".join(lines))


@pytest.fixture(autouse=True)
def work(command, made):
    """`out/` has two corrected transcripts, of which one is named after Ada."""
    stand_in.record("in/Ada/ada_lovelace.wav", 2)
    command("in -o out --formats json txt --hotwords Ada")
    command("in/Ada/ada_lovelace.wav -o out/Ada --rename 0=Ada")
    correct("out/Ada/ada_lovelace.json", "I am Ada Lovelace, Grace's friend.")
    correct("out/talk.json", "Adam knows Grace.")
    write_names("Ada Lovelace, Ada -> P1", "Hedy")
    made.clear()


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def everything(folder="shared"):
    """Each name and each text in the folder, also of what is hidden."""
    paths = Path(folder).rglob("*")
    return " ".join(
        f"{p} {read_output(p) if p.is_file() else ''}" for p in paths
    ).lower()


def test_nothing_in_the_folder_has_a_name_and_the_originals_stay(command, made):
    before = files("out")
    ran = command(f"{REDACT} {FORMATS}")
    assert (ran.status, made, files("out")) == (0, [], before)
    assert "P1: I am P1, Grace's friend." in read("shared/P1/P1.txt")
    recording = hashlib.sha256(Path("in/talk.wav").read_bytes()).hexdigest()
    for secret in ("ada", "lovelace", ".wav", recording[:16]):
        assert secret not in everything().replace("adam", "")
    for line in (
        "Ada Lovelace -> P1: 1 time in 1 file",
        "Hedy -> [Name 2]: 0 times, not found",
        "like a listed name: Adam (1).",
    ):
        assert line in ran.err


def test_a_changed_list_reaches_every_format_and_leaves_nothing_behind(command):
    write_names("Hedy")
    command(f"{REDACT} {FORMATS}")
    assert "grace" in everything() and Path("shared/Ada/ada_lovelace.srt").exists()
    write_names("Ada Lovelace, Ada -> P1", "Grace", "Adam")
    assert command(REDACT).status == 0
    assert "[Name 3] knows [Name 2]." in read("shared/talk.srt")
    assert "grace" not in everything() and "ada" not in everything()


def test_a_part_of_a_name_in_a_files_name_is_told(command):
    os.rename("out/talk.json", "out/hopper2.json")
    write_names("Grace Hopper")
    err = command(REDACT).err
    assert "shared/hopper2: its name is like a listed one" in err
    assert err.count("its name is like") == 1


def test_a_second_run_writes_nothing_but_follows_a_correction(command):
    command(f"{REDACT} {FORMATS}")
    before, stat = files("shared"), os.stat("shared/talk.docx")
    assert command(REDACT).status == 0 and files("shared") == before
    assert os.stat("shared/talk.docx").st_mtime_ns == stat.st_mtime_ns
    correct("out/talk.json", "Hedy again.")
    command(REDACT)
    assert "[Name 2] again." in read_output(Path("shared/talk.docx"))
    assert files("shared").keys() == before.keys()


@pytest.mark.parametrize("line", ["out -o out", "in -o out", "in -o in", "out -o ."])
def test_a_folder_with_anything_else_in_it_is_refused(command, made, line):
    before = files(".")
    ran = command(f"{line} --redact names --overwrite")
    assert ran.status == 2 and "needs an output folder of its own" in ran.err
    assert (files("."), made) == (before, [])


@pytest.mark.parametrize(
    "name", ["talk.kept-1.txt", ".vllm-transcribe/a.rec", ".a.swp"]
)
def test_a_file_that_comes_into_the_folder_later_is_named(command, name):
    command(REDACT)
    Path("shared", name).write_text("Ada")
    ran = command(REDACT)
    assert ran.status == 2 and f"shared/{name} is no redacted copy" in ran.err


@pytest.mark.parametrize("folder", ["shared", "shared/more"])
def test_nothing_unredacted_is_written_into_the_folder(command, folder):
    command(REDACT)
    before, ran = files("shared"), command(f"out -o {folder}")
    assert ran.status == 2 and "shared is for redacted copies alone" in ran.err
    assert files("shared") == before


def test_copies_inside_an_input_folder_are_no_inputs(command):
    command("out -o out/shared --redact names --formats json")
    before = files("out/shared")
    assert command("out -o out --formats srt").status == 0
    assert files("out/shared") == before


def test_an_edited_copy_is_neither_replaced_nor_kept_and_a_name_in_it_is_told(command):
    command(f"{REDACT} --formats txt srt")
    edit("shared/talk.txt", "Adam", "Someone")
    mine = read("shared/talk.txt")
    assert command(REDACT).status == 0
    write_names("Ada Lovelace, Ada -> P1", "Grace")
    ran = command(f"{REDACT} --overwrite")
    assert ran.status == 1 and "out of date: shared/talk.txt" in ran.err
    assert "shared/talk.txt: failed: It still has Grace." in ran.err
    assert read("shared/talk.txt") == mine and "Grace" not in read("shared/talk.srt")
    os.remove("shared/talk.txt")
    assert command(REDACT).status == 0 and "grace" not in everything()


def test_the_copies_of_other_inputs_are_searched_too(command):
    command(f"{REDACT} --formats docx")
    write_names("Grace")
    os.mkdir("shared/Grace")
    ran = command("out/talk.json -o shared --redact names")
    assert "shared/Grace: failed: It still has Grace." in ran.err
    assert ran.status == 1 and "P1.docx: failed: It still has Grace." in ran.err


@pytest.mark.parametrize(
    "inputs", [["in"], ["in/Ada.wav", "in/Hedy.wav", "in/Ada.wav"]]
)
def test_recordings_whose_names_become_one_each_get_a_copy(command, inputs):
    shutil.rmtree("in")
    stand_in.record("in/Ada.wav", 1)
    stand_in.record("in/Hedy.wav", 2)
    write_names("Ada, Hedy -> P")
    for name in inputs:
        ran = command(f"{name} -o shared --redact names")
        assert ran.status == 0 and "keeps only the redacted copy" in ran.err
    copies = shown("shared")
    assert copies.keys() == {"P.txt", "P-2.txt"}
    ada = (
        "P-2.txt"
        if "in/Ada.wav: P is taken, so its copy is P-2" in ran.err
        else "P.txt"
    )
    assert "Take 1." in copies.pop(ada) and "Take 2." in copies.popitem()[1]


def test_a_transcript_beside_its_recording_is_what_is_redacted(command, made):
    shutil.copytree("in", "out", dirs_exist_ok=True)
    assert (command(REDACT).status, made) == (0, [])
    assert "I am P1" in read("shared/P1/P1.txt")


def test_names_are_redacted_after_renaming_and_correcting(command):
    Path("terms").write_text("Adam -> Hedy")
    ran = command("out/talk.json --redact names --glossary terms --rename 0=Ada 1=Bo")
    assert "P1: [Name 2] knows Grace." in ran.out
    assert "Speakers who still have a name: Bo." in ran.err


@pytest.mark.parametrize("step", range(7))
def test_a_crash_at_any_write_is_mended_by_the_next_run(command, monkeypatch, step):
    line = f"{REDACT} --formats txt json"
    command(line)
    write_names("Ada Lovelace, Ada -> P2", "Grace")
    write, steps = redacted_folder.write_whole, iter(range(9))

    def crash(path, content):
        if next(steps) == step:
            raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(redacted_folder, "write_whole", crash)
        assert command(line).status == 1
    Path("shared/.0123456789abcdef.part").write_text("Grace")
    assert command(line).status == 0 and "grace" not in everything()
    assert "P2: I am P2" in read("shared/P2/P2.txt")


def test_a_stored_folder_of_copies_is_brought_up_to_date(command):
    shutil.copytree(FOLDERS / "redacted_1", "shared")
    write_names("Take -> X")
    assert (
        command(f"{FOLDERS}/version_1/talk.json -o shared --redact names").status == 0
    )
    assert shown("shared").keys() == {"talk.txt", "talk.srt"}
    assert "X 1." in read("shared/talk.srt")
