# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a second run does with an output folder. A stand-in transcribes."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from vllm.entrypoints.speech_to_text.command import outputs, record
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from . import stand_in
from .folder import correct, edit, read, shown

pytestmark = pytest.mark.usefixtures("made")

FOLDERS = Path(__file__).with_name("folders")
ALL = "in -o out --formats json txt srt"


def test_an_unchanged_folder_is_not_read_again_even_after_a_move(
    command, made, monkeypatch
):
    assert command(ALL).status == 0
    before = shown()
    shutil.copytree("in", "moved/in")
    shutil.copytree("out", "moved/out")
    monkeypatch.chdir("moved")
    assert "1 already there" in command(ALL).err

    def refuse(path):
        raise AssertionError(f"{path} was read")

    monkeypatch.setattr(record, "hash_file", refuse)
    monkeypatch.setattr(outputs, "hash_file", refuse)
    assert command(ALL).status == 0
    assert (shown(), made) == (before, ["talk.wav"])


@pytest.mark.parametrize("flags", ["", "--overwrite", "--formats txt"])
@pytest.mark.parametrize("seconds", [6, 9])
def test_a_recording_that_is_written_again_gets_a_new_transcript(
    command, flags, seconds
):
    command(ALL)
    first, stat = shown(), os.stat("in/talk.wav")
    time.sleep(0.02)
    stand_in.record("in/talk.wav", 2, seconds)
    # A recorder with no clock gives every file the same date.
    os.utime("in/talk.wav", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    ran = command(f"{ALL} {flags}")
    assert ran.status == 0 and "is now out/talk.kept-1.txt" in ran.err
    now = shown()
    for name, text in first.items():
        assert now[name.replace(".", ".kept-1.")] == text
        assert "Take 2." in now[name]


def test_a_recording_that_grows_meanwhile_is_named_and_done_again(command, monkeypatch):
    write = outputs.Outputs.write

    def write_late(*args):
        stand_in.record("in/talk.wav", 2, 9)
        write(*args)

    with monkeypatch.context() as patch:
        patch.setattr(outputs.Outputs, "write", write_late)
        ran = command(ALL)
    assert ran.status == 1 and "It changed while it was transcribed" in ran.err
    assert command(ALL).status == 0 and "Take 2." in read("out/talk.txt")


@pytest.mark.parametrize(
    "line", [ALL, "in -o out", "out -o out", "out/talk.json -o out"]
)
def test_every_format_follows_the_json_in_its_own_style(command, made, line):
    command(f"{ALL} --no-speaker-labels")
    correct("out/talk.json")
    corrected = read("out/talk.json")
    assert command(line).status == 0
    now = shown()
    assert now.keys() == {"talk.json", "talk.txt", "talk.srt"}
    assert now["talk.txt"] == "Corrected. With nothing."
    assert "Corrected." in now["talk.srt"] and now["talk.json"] == corrected
    assert "1 already there" in command(ALL).err and len(made) == 1


def test_an_edit_stays_until_the_transcript_changes_and_is_then_kept(command):
    command(ALL)
    edit("out/talk.srt", "Take", "Mine")
    mine = read("out/talk.srt")
    edit("out/talk.json", '"duration"', ' "duration"')
    command(f"{ALL} vtt")
    assert read("out/talk.srt") == mine

    correct("out/talk.json")
    command(ALL)
    assert "Corrected." in read("out/talk.srt")
    assert {n: t for n, t in shown().items() if "kept" in n} == {
        "talk.kept-1.srt": mine
    }


def test_overwrite_keeps_only_what_was_edited(command, made):
    command(ALL)
    first = shown()
    command(f"{ALL} --overwrite --max-speakers 2")
    assert shown().keys() == first.keys()
    for number in (1, 2):
        correct("out/talk.json", f"Correction {number}.")
        corrected = read("out/talk.json")
        command(ALL)
        command("in -o out --overwrite")
        first[f"talk.kept-{number}.json"] = corrected
        assert shown() == first
    assert len(made) == 4


def test_an_edit_in_the_wrong_place_is_named(command):
    command(ALL)
    edit("out/talk.json", "Take 1. With", "Take one. With")
    for line in (ALL, "out/talk.json"):
        assert "out/talk.json: The transcript's top-level `text`" in command(line).err


def test_a_broken_json_is_named_and_nothing_is_replaced(command):
    command(ALL)
    edit("out/talk.json", '"Take 1."', '"Take 1.')
    before, ran = shown(), command(ALL)
    assert ran.status == 1 and "out/talk.json: The file is not JSON" in ran.err
    assert shown() == before


def test_a_transcript_beside_its_recording_is_used(command, made):
    command(ALL)
    shutil.copy("out/talk.json", "in")
    correct("in/talk.json")
    assert "using in/talk.json" in command(ALL).err
    command("in -o other")
    for text in (
        read("out/talk.srt"),
        read("other/talk.txt"),
        command("in/talk.wav").out,
    ):
        assert "Corrected." in text
    correct("out/talk.json", "Later.")
    command(ALL)
    assert "Later." in read("out/talk.txt") and len(made) == 1

    ran = command("in -o third --start 1")
    assert ran.status == 1 and "Its transcript in/talk.json lies beside it" in ran.err
    assert "Take 1." in command("in/talk.wav --start 1 --overwrite").out
    assert "Take 1." in command("in/talk.wav --prediction in/talk.json").out

    stand_in.record("in/talk.wav", 2)
    assert "in/talk.json is of another recording" in command(ALL).err
    assert "Take 2." in read("out/talk.txt") and "Later." in read("out/talk.kept-1.txt")


def test_outputs_may_lie_beside_their_recordings(command, made):
    Path("in/talk.srt").write_text("The publisher's subtitles.")
    command("in -o in --formats json txt")
    stand_in.record("in/talk.wav", 2)
    command("in -o in --formats json txt")
    names = set(os.listdir("in"))
    assert "Files: 1 already there" in command("in -o in --formats json txt").err
    assert set(os.listdir("in")) == names and len(made) == 2
    assert read("in/talk.srt") == "The publisher's subtitles."


@pytest.mark.parametrize("has_record", [True, False])
def test_outputs_stay_with_their_recording_when_a_namesake_comes(
    command, made, has_record
):
    command(ALL)
    correct("out/talk.json")
    command(ALL)
    if not has_record:
        shutil.rmtree("out/.vllm-transcribe")
    stand_in.record("in/talk.flac", 2)
    for line in (ALL, "in/talk.flac -o out", ALL):
        assert command(line).status == 0
        assert made == ["talk.wav", "talk.flac"] and len(shown()) == 6
    assert "Corrected." in read("out/talk.txt")
    assert "Take 2." in read("out/talk.flac.txt")

    os.remove("in/talk.wav")
    assert "1 already there" in command(ALL).err


@pytest.mark.parametrize("first", ["json txt", "txt"])
@pytest.mark.parametrize(
    ("flag", "shows"),
    [
        ("--audio-track 1", "With audio_track."),
        ("--start 1", "With start."),
        ("--max-speakers 1", "With max_speakers."),
        ("--rename 0=Ada", "Ada"),
    ],
)
def test_a_flag_of_a_second_run_counts(command, made, first, flag, shows):
    command(f"in -o out --formats {first}")
    assert command(f"in -o out --formats srt {flag}").status == 0
    for format in (*first.split(), "srt"):
        assert shows in read(f"out/talk.{format}")
    assert len(made) == (1 if "rename" in flag and "json" in first else 2)
    assert "1 already there" in command(f"in -o out --formats srt {flag}").err


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("--hotwords Ada --model a", "", 1),
        ("", "--model default --start 0 --no-multichannel", 1),
        ("--model a", "--model b", 2),
        ("--hotwords Ada", "--hotwords Grace", 2),
        ("--end 3", "", 2),
        ("--multichannel", "", 2),
    ],
)
def test_a_transcript_serves_if_it_has_the_given_options_and_the_same_audio(
    command, made, first, second, count
):
    command(f"{ALL} {first}")
    command(f"{ALL} vtt {second}")
    assert len(made) == count


def test_a_new_style_needs_no_model(command, made):
    command(ALL)
    command(f"{ALL} --no-speaker-labels")
    assert read("out/talk.txt") == "Take 1. With nothing."
    assert len(made) == 1 and len(shown()) == 3


def test_a_renaming_is_done_once(command):
    command(ALL)
    for flags, speakers in [
        ("0=1 1=0", ["1", "0"]),
        ("0=1 1=0", ["1", "0"]),
        ("0=Ada", ["1", "Ada"]),
        ("0=Grace", ["1", "Grace"]),
    ]:
        assert command(f"{ALL} --rename {flags}").status == 0
        assert SavedTranscript.load("out/talk.json").speakers == speakers


def test_a_number_is_not_renamed_across_recordings(command, made):
    stand_in.record("in/other.wav", 2)
    ran = command(f"{ALL} --rename 0=Ada")
    assert (ran.status, made) == (2, []) and "--speakers-from" in ran.err
    command(ALL)
    assert command("out -o named --rename 0=Ada").status == 2
    command("in/talk.wav -o out --rename 0=Ada")
    assert command("out -o named --rename Ada=Grace").status == 0
    assert "Grace: Take 1." in read("named/talk.txt")


def test_a_saved_transcript_is_followed_and_never_replaced(command):
    command(ALL)
    before = read("out/talk.json")
    assert command("out -o out --formats srt --rename 0=Ada").status == 0
    for flags in ("--overwrite", "--rename 0=Ada"):
        ran = command(f"out -o out --formats json {flags}")
        assert ran.status == 1 and "would replace an input" in ran.err
    assert "Ada" in read("out/talk.srt") and read("out/talk.json") == before

    command("out -o final")
    correct("out/talk.json")
    command("out -o final")
    assert shown("final").keys() == {"talk.txt"}
    assert "Corrected." in read("final/talk.txt")


def name_a_speaker(name):
    """`named/` gets a transcript in which `name` speaks."""
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * 8000)
    Path("named").mkdir(exist_ok=True)
    soundfile.write(f"named/{name}.wav", noise, 8000)
    segments = [{"start": 0, "end": 4, "speaker": name, "text": "Hello."}]
    transcript = SavedTranscript.from_dict({"duration": 4, "segments": segments})
    transcript.save(f"named/{name}.json")


def test_new_names_are_looked_for_where_no_correction_is_at_stake(command, made):
    stand_in.record("in/other.wav", 2)
    command(ALL)
    name_a_speaker("Ada")
    for _ in range(2):
        assert command(f"{ALL} --speakers-from named").status == 0
    assert "With known_speaker_names." in read("out/talk.txt") and len(made) == 4

    correct("out/talk.json")
    name_a_speaker("Grace")
    ran = command(f"{ALL} --speakers-from named")
    assert "To look for Grace in it, give --overwrite" in ran.err
    assert made[4:] == ["other.wav"] and "Corrected." in read("out/talk.txt")

    os.remove("named/Ada.wav")
    ran = command("in -o new --speakers-from named")
    assert ran.status == 2 and "named/Ada.json: Its recording is missing" in ran.err


@pytest.mark.parametrize("format", ["json", "txt"])
def test_the_status_is_1_while_a_gap_remains(command, made, format):
    stand_in.record("in/talk.wav", 13)
    line = f"in -o out --formats {format}"
    for ran in (command(line), command(line)):
        assert ran.status == 1 and "in/talk.wav: some of its speech is not" in ran.err
    if format == "json":
        assert command("out/talk.json").status == command("out -o final").status == 1
    edit(f"out/talk.{format}", "[Not transcribed 00:00:04 to 00:00:06]", "Goodbye.")
    assert command(line).status == command(line).status == 0
    assert len(made) == 1


def test_what_may_be_a_recording_is_named_with_its_cause(command):
    for name in ("a.DS2", "b.m4v", "c.xyz", "notes.docx"):
        Path("in", name).write_bytes(b"\x03ds2" + bytes(50))
    Path("in/d.amr").touch()
    ran = command("in -o out")
    assert ran.status == 1 and "notes.docx" not in ran.err
    for name in ("a.DS2", "b.m4v", "d.amr"):
        assert f"in/{name}: failed: " in ran.err
    assert "in/c.xyz: passed over: The file is not an audio or video" in ran.err


@pytest.mark.parametrize("name", ["x" * 247, "é" * 125 + "x", os.fsdecode(b"Andr\xe9")])
def test_any_name_that_a_recording_can_have_works(command, made, name):
    os.remove("in/talk.wav")
    for take in (1, 2, 2):
        stand_in.record(f"in/{name}.wav", take)
        assert command(ALL).status == 0
    assert len(made) == 2 and len(shown()) == 6
    assert Path(f"out/{name}.txt").exists() == (len(os.fsencode(name)) <= 250)


def test_a_folder_that_cannot_be_written_is_found_before_the_work(command, made):
    command(ALL)
    stand_in.record("in/new.wav")
    os.chmod(".", 0o755)
    os.chmod("out", 0o555)
    # No permission stops root, so it needs a folder that cannot be made.
    if os.geteuid() == 0:
        os.renames("in/new.wav", "in/talk.txt/new.wav")
    ran = command(ALL)
    assert ran.status == 1 and "cannot be written to" in ran.err
    assert "1 already there" in ran.err and made == ["talk.wav"]


@pytest.mark.parametrize("step", range(5))
@pytest.mark.parametrize(("then", "shows"), [("--start 1", "start"), ("", "nothing")])
def test_a_crash_at_any_write_loses_nothing_and_leaves_nothing_stale(
    command, monkeypatch, step, then, shows
):
    command(ALL)
    correct("out/talk.json")
    corrected, write, steps = read("out/talk.json"), outputs.write_whole, iter(range(9))

    def crash(path, text):
        if next(steps) == step:
            raise OSError(28, "No space left on device")
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_whole", crash)
        patch.setattr(record, "write_whole", crash)
        assert command(f"{ALL} --start 1").status == 1
    assert command(f"{ALL} {then}").status == 0
    assert corrected in shown().values()
    for format in ("json", "txt", "srt"):
        assert f"With {shows}." in read(f"out/talk.{format}")


@pytest.fixture(params=["no_record", "version_1"])
def stored(request, made):
    """A folder as a release wrote it. Its srt has been edited since."""
    shutil.rmtree("in")
    shutil.copytree(FOLDERS / "in", "in", copy_function=shutil.copy)
    shutil.copytree(FOLDERS / request.param, "out", copy_function=shutil.copy)
    return shown()


def test_a_stored_folder_opens_with_nothing_replaced(command, made, stored):
    for _ in range(2):
        ran = command(f"{ALL} --max-speakers 2")
        assert ran.status == 0 and "Files: 1 already there" in ran.err
    assert shown() == stored
    command(f"{ALL} vtt")
    assert "Take 1." in read("out/talk.vtt") and made == []


def test_a_stored_folder_follows_a_correction(command, made, stored):
    correct("out/talk.json")
    assert command("in -o out").status == 0 and made == []
    assert "Corrected." in read("out/talk.txt") and "Corrected." in read("out/talk.srt")
    assert read("out/talk.kept-1.srt") == stored["talk.srt"]


def test_a_stored_folder_notices_another_recording(command, stored):
    time.sleep(0.02)
    stand_in.record("in/talk.wav", 2, 9)
    assert command(ALL).status == 0 and "Take 2." in read("out/talk.txt")
    assert read("out/talk.kept-1.json") == stored["talk.json"]


@pytest.mark.parametrize("name", ["version_1", "version_1_gaps"])
def test_a_json_with_no_record_is_not_corrected_for_being_newer(command, name):
    Path("out").mkdir()
    Path("out/talk.txt").write_text("Mine.")
    time.sleep(0.02)
    shutil.copy(stand_in.VERSION_1.with_stem(name), "out/talk.json")
    before = shown()
    ran = command("in -o out")
    assert ran.status == 1 and "1 of them with speech missing" in ran.err
    assert shown() == before


def test_a_damaged_record_is_made_again_and_a_newer_one_is_refused(command, made):
    command(ALL)
    path = Path("out/.vllm-transcribe/talk.rec")
    path.write_text("{")
    assert command(ALL).status == 0
    edit(path, '"format_version": 1', '"format_version": 2')
    ran = command(ALL)
    assert ran.status == 1 and "Upgrade vLLM" in ran.err and len(made) == 1
