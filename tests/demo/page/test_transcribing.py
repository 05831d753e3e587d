# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribing and recording, against the miniatures."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import jiwer
import numpy as np
import psutil
import pytest
import regex as re
import soundfile
from playwright.sync_api import expect

from demo import accuracy

from ..test_demo import assert_all_stop
from .relay import Relay
from .user import (
    KEY,
    NAMES,
    OTHER,
    SAMPLE,
    TEXTS,
    TURNS,
    read,
    texts_in,
    wait_until,
    write_talk,
)

STOPPED = "[Not transcribed 00:00:01 to 00:00:07]"
BY_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d\.\d\d\.\d\d(-2)?")


@pytest.fixture
def user(site, server, visit):
    site.start(server)
    return visit()


def test_transcribe_correct_and_transcribe_again(site, user, folder):
    user.page.get_by_label("Hotwords").fill("Kubernetes")
    user.transcribe(SAMPLE)
    expect(user.texts).to_have_text(TEXTS)
    expect(user.names).to_have_text(NAMES)
    sent = site.server.sent
    assert b"Kubernetes" in sent and f"Bearer {KEY}".encode() in sent
    assert KEY not in user.page.content()
    saved = read(folder / "sample.json")
    assert saved["recording"]["path"] == "sample.wav" and saved["logprobs"]
    expect(user.find("#undo")).to_be_disabled()

    user.correct(0, "hello Ada")
    # What is cancelled does not take the place of a whole transcript.
    site.server.stall_at = b'" two"'
    user.press("Transcribe again")
    expect(user.texts).to_have_count(2)
    user.press("Cancel")
    expect(user.texts).to_have_text(["hello Ada", *TEXTS[1:]])
    assert texts_in(folder / "sample.kept-1.json")[-1] == STOPPED

    site.server.reset()
    user.page.get_by_label("Most speakers").fill("1")
    user.press("Transcribe again")
    expect(user.entries).to_have_count(3)
    expect(user.names).to_have_text(["Speaker 0"] * 4)
    expect(user.find("#undo")).to_be_disabled()
    user.open("sample.kept-2.json")
    expect(user.texts.first).to_have_text("hello Ada")


def test_several_files_and_a_file_that_is_replaced(user, folder, tmp_path):
    (notes := tmp_path / "notes.mp3").write_text("These are my notes.")
    shutil.copy(OTHER, talk := tmp_path / "talk.wav")
    user.add(talk, notes, accuracy.HELD_OUT / "turns-1b.flac")
    expect(user.error).to_have_text(
        "notes.mp3 was not added. "
        "The file is not an audio or video file that FFmpeg can read."
    )
    user.expect_open("talk.wav")

    shutil.copy(SAMPLE, talk)
    user.add(talk)
    user.press("Transcribe")
    user.expect_open("talk-2.json")
    expect(user.texts).to_have_text(TEXTS)
    expect(user.error).to_be_hidden()
    user.press("Transcribe all (2)")
    expect(user.entries).to_have_text(["talk-2.json", "talk.json", "turns-1b.json"])
    assert (folder / "talk.wav").read_bytes() == OTHER.read_bytes()


@pytest.mark.parametrize("ending", ["cancel", "server goes down"])
def test_what_has_come_is_shown_at_once_and_kept(site, user, folder, ending):
    site.server.stall_at = b'" two"'
    user.add(SAMPLE)
    user.press("Transcribe")
    so_far = ["hello world", "seven nine"]
    expect(user.texts).to_have_text(so_far)
    expect(user.find("#status")).to_have_text("Transcribing: 0:01 of 0:06")
    if ending == "cancel":
        user.press("Cancel")
        assert site.server.client_gave_up.wait(60)
    else:
        site.server.is_down = True
        expect(user.error).to_contain_text("does not answer")
    expect(user.find(".warning")).to_contain_text("The rest was not transcribed")
    assert texts_in(folder / "sample.json") == [*so_far, STOPPED]

    expect(user.find("#facts")).to_contain_text("incomplete")
    user.correct(2, "two four", speaker="Speaker 0")
    expect(user.find(".warning, .gap")).to_have_count(0)
    expect(user.find("#facts")).not_to_contain_text("incomplete")
    expect(user.error).to_be_hidden()
    assert read(folder / "sample.json")["finish_reason"] == "stop"


def test_errors_are_plain_and_go_with_success(site, user):
    user.press("Transcribe")
    expect(user.error).to_have_text("Add a recording first, or choose one in the list.")
    site.server.is_down = True
    user.add(SAMPLE)
    user.press("Transcribe")
    address = urlsplit(site.server.url).netloc
    expect(user.error).to_have_text(f"The server at {address} does not answer.")
    expect(user.find("nav small")).to_have_text("Failed")
    site.server.is_down = False
    user.press("Transcribe")
    expect(user.texts).to_have_text(TEXTS)
    expect(user.error).to_be_hidden()


def test_an_upload_has_the_servers_limit(site, server, user, tmp_path):
    assert server.metric("vllm:transcription_max_file_bytes") == 2048 * 2**20
    with (large := tmp_path / "large.wav").open("wb") as file:
        file.truncate(2049 * 2**20)
    user.add(large)
    expect(user.error).to_contain_text("It has 2049.0 MiB, and the limit is 2048 MiB.")
    assert b"GET /metrics" in site.server.sent
    assert b"POST /api/files" not in site.line.sent


def test_a_transcription_outlasts_its_tab_and_a_restart(site, user, folder):
    site.server.stall_at = b'" two"'
    user.page.get_by_label("Most speakers").fill("1")
    user.add(SAMPLE)
    user.press("Transcribe")
    expect(user.texts).to_have_count(2)
    user.page.close()
    site.stop()
    assert site.server.client_gave_up.wait(60)
    site.server.reset()
    site.start()
    wait_until((saved := folder / "sample.json").exists)
    assert texts_in(saved) == TEXTS
    assert {segment["speaker"] for segment in read(saved)["segments"]} == {"0"}


def test_people_are_named_from_other_transcripts(site, server, visit, folder, tmp_path):
    (recordings := tmp_path / "interviews").mkdir()
    shutil.copy(SAMPLE, recordings / "third.wav")
    # Each person must speak for two seconds, so these have the sample twice.
    samples, rate = soundfile.read(SAMPLE)
    later = len(samples) / rate
    again = [t | {"start": t["start"] + later, "end": t["end"] + later} for t in TURNS]
    twice = {"segments": TURNS + again, "words": None, "duration": 2 * later}
    for name, gain in (("first", 0.8), ("second", 0.6)):
        path = recordings / f"{name}.wav"
        soundfile.write(path, gain * np.tile(samples, 2), rate)
        write_talk(folder / f"{name}.json", path, **twice)
    site.start(server, recordings)
    user = visit("first.json")
    user.rename("Speaker 1", "Grace")
    expect(user.names.last).to_have_text("Grace")

    user.open("second.json")
    user.press("Speaker 0")
    expect(user.find("#names option")).to_have_text(["Grace"])
    user.press("Recognise the voice")
    expect(user.find("#rename output")).to_contain_text("It is none of the people")
    user.press("Cancel")
    user.press("Speaker 1")
    user.press("Recognise the voice")
    expect(user.find("#new-name")).to_have_value("Grace")
    user.press("Save")
    expect(user.names).to_have_text(["Speaker 0", "Grace"] * 4)

    user.open("third.wav")
    user.find("#recognize").check()
    user.press("Transcribe")
    user.expect_open("third.json")
    expect(user.names).to_have_text(["Speaker 0", "Grace"] * 2)
    assert read(folder / "third.json")["recording"]["path"] == "../interviews/third.wav"
    assert len(list(recordings.iterdir())) == 3


def start_recording(user):
    user.press("Record")
    expect(user.find("#status")).to_contain_text("Recording: ")


def assert_heard_the_sample(texts):
    """On a busy machine, the browser may drop some of the microphone's sound."""
    assert jiwer.wer(" ".join(TEXTS), " ".join(texts)) < 0.5, texts


def seconds_in(path):
    return soundfile.info(path).duration


def test_recordings_are_kept_through_a_reload_and_named_by_time(user, folder, speak):
    start_recording(user)
    expect(user.find("#status")).to_contain_text("It is transcribed when you stop")
    speak()
    (first,) = folder.glob("*.wav")
    so_far = seconds_in(first)
    user.page.reload()
    user.expect_open(f"{first.stem}.json")
    assert_heard_the_sample(user.texts.all_text_contents())
    assert seconds_in(first) >= so_far > 5

    start_recording(user)
    user.press("Stop")
    expect(user.entries).to_contain_text([".json"] * 2)
    assert [bool(BY_TIME.fullmatch(p.stem)) for p in folder.glob("*.wav")] == [True] * 2


@pytest.mark.parametrize(("outage", "files"), [("connection", 1), ("program", 2)])
def test_a_recording_loses_nothing_to_an_outage(site, visit, folder, outage, files):
    user = visit()
    # Count the samples that the microphone gives.
    user.page.evaluate(
        """() => { window.AudioWorkletNode = class extends AudioWorkletNode {
            constructor(context, ...rest) {
                super(context, ...rest);
                window.heard = 0;
                this.port.addEventListener("message", ({ data }) => {
                    if (data !== "stop") window.heard += data.length;
                });
            }
        }; }"""
    )
    start_recording(user)
    site.line.is_down = True
    if outage == "program":
        site.stop()
    expect(user.error).to_contain_text("The recording goes on in this tab")
    before = user.page.evaluate("heard")
    wait_until(lambda: user.page.evaluate("heard") > before + 48000)
    user.press("Stop")
    if outage == "program":
        site.start()
    site.line.is_down = False
    expect(user.find("#record")).to_have_text("Record")

    saved = [soundfile.info(path).frames for path in folder.glob("*.wav")]
    repeated = sum(saved) - user.page.evaluate("heard")
    # A second file begins where the first was last known to be saved.
    assert len(saved) == files and 0 <= repeated <= (files - 1) * 96000


def test_live_captions(site, streaming_server, visit, folder, speak):
    site.start(streaming_server)
    user = visit()
    start_recording(user)
    speak()
    expect(user.texts.first).to_be_visible()
    assert streaming_server.metric("vllm:transcription_live_sessions") == 1
    user.press("Stop")
    user.wait_for_sound()
    expect(user.find("#download")).to_be_visible()
    assert_heard_the_sample(user.texts.all_text_contents())
    (recording,) = folder.glob("*.wav")
    saved = read(recording.with_suffix(".json"))
    assert (saved["finish_reason"], saved["warnings"]) == ("stop", [])
    samples, rate = soundfile.read(recording)
    assert len(samples) / rate == pytest.approx(saved["duration"], abs=0.01)
    first_sound = np.argmax(np.abs(samples) > 0.02) / rate
    assert saved["words"][0]["start"] == pytest.approx(first_sound, abs=0.3)

    # The recording goes on when the server goes down.
    start_recording(user)
    speak()
    expect(user.texts.first).to_be_visible()
    site.server.is_down = True
    expect(user.error).to_contain_text("The recording is kept")
    user.press("Stop")
    expect(user.find(".warning")).to_contain_text("The rest was not transcribed")
    site.server.is_down = False
    user.press("Transcribe again")
    expect(user.entries).to_have_count(3)
    expect(user.find(".warning")).to_have_count(0)
    assert_heard_the_sample(user.texts.all_text_contents())
    wait_until(lambda: not streaming_server.metric("vllm:transcription_live_sessions"))


@contextlib.contextmanager
def run_page(*arguments, **options):
    """Yield the process of a command that serves the page, and the page's URL."""
    command = [sys.executable, "-m", *arguments]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            line = next(line for line in process.stdout if "The page is at" in line)
            yield process, line.split()[-1]
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


@pytest.mark.slow_test
def test_the_documented_command_loses_nothing_when_killed(visit, server, tmp_path):
    options = {
        "cwd": SAMPLE.parents[1] / "examples/speech_to_text/vibevoice_asr",
        "env": os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
    }
    with Relay(server.url).running() as relay:
        command = ["web", "--url", relay.url]
        relay.stall_at = b'" two"'
        with run_page(*command, **options) as (process, url):
            user = visit(url=url)
            user.add(SAMPLE)
            user.press("Transcribe")
            expect(user.texts).to_have_count(2)
            process.kill()
        expect(user.error).to_contain_text("does not answer")
        relay.reset()
        with run_page(*command, **options) as (process, new_url):
            assert new_url == url
            user.expect_open("sample.json")
            user.correct(0, "hello Ada")
    assert texts_in(tmp_path / "Transcripts/sample.json") == ["hello Ada", *TEXTS[1:]]


@pytest.mark.slow_test
def test_the_demo_has_the_sample_and_leaves_nothing_running(visit, folder):
    with run_page("demo.web", "--folder", folder) as (process, url):
        user = visit(url=url)
        user.press("Transcribe")
        expect(user.texts).to_have_text(TEXTS)
        user.wait_for_sound()
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert_all_stop(children)
