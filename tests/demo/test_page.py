# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The example page in Chromium, against the miniatures."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import av
import jiwer
import numpy as np
import psutil
import pysubs2
import pytest
import regex as re
import soundfile
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from demo import accuracy
from examples.speech_to_text.vibevoice_asr.web.client import Client
from examples.speech_to_text.vibevoice_asr.web.page import serve_page

from .page import Relay, User
from .test_demo import assert_all_stop

CHROMIUM = shutil.which("chromium")
SAMPLE = Path(accuracy.__file__).with_name("sample.wav")
TURNS = json.loads(SAMPLE.with_suffix(".json").read_text())[SAMPLE.name]
TEXTS = [turn["text"] for turn in TURNS]
NAMES = [f"Speaker {turn['speaker']}" for turn in TURNS]
STOPPED = "[Not transcribed 00:00:01 to 00:00:07]"
KEY = "key-of-the-test"
MARKUP = "<img src=x onerror=alert(1)>${1}{{a}}"
TIMEOUT_MS = 60_000

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # The microphone says the sample once, after a pause in which it is opened.
    samples, rate = soundfile.read(SAMPLE)
    speech = tmp_path_factory.mktemp("microphone") / "speech.wav"
    soundfile.write(speech, np.pad(samples, rate), rate)
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={speech}%noloop",
    ]
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@contextlib.contextmanager
def visit(browser, url, **options):
    with browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        user = User(context.new_page(), url)
        yield user
        assert user.errors == []
        assert user.hosts - {None} == {"127.0.0.1"}


@pytest.fixture(scope="module")
def site(server):
    with Relay(server).running() as relay, serve_page(Client(relay.url, KEY)) as url:
        yield relay, url


@pytest.fixture
def relay(site):
    site[0].reset()
    return site[0]


@pytest.fixture
def user(browser, site, relay):
    with visit(browser, site[1]) as user:
        yield user


@pytest.fixture
def live(browser, streaming_server):
    with (
        Relay(streaming_server).running() as relay,
        serve_page(Client(relay.url, KEY)) as url,
        visit(browser, url) as user,
    ):
        yield user, relay


def write_transcript(path, segments, **fields):
    text = " ".join(segment["text"] for segment in segments)
    answer = {"duration": segments[-1]["end"], "text": text, "segments": segments}
    path.write_text(json.dumps(answer | fields))
    return path


def test_transcribe_listen_correct_download_and_open_again(user, relay, tmp_path):
    user.page.get_by_label("Hotwords").fill("Kubernetes")
    user.transcribe(SAMPLE)
    expect(user.texts).to_have_text(TEXTS)
    expect(user.names).to_have_text(NAMES)
    assert b"Kubernetes" in relay.sent and f"Bearer {KEY}".encode() in relay.sent
    assert KEY not in user.page.content()

    words = {word["word"]: word for word in user.saved()["words"]}
    nine = user.find(".word", has_text="nine")
    assert user.played_from(nine.click) == pytest.approx(
        words["nine"]["start"], abs=0.2
    )
    user.page.wait_for_function(
        "word => word.matches('.spoken')", arg=user.find(".word").last.element_handle()
    )
    track = user.find(".track").first
    assert user.played_from(track.click) == pytest.approx(3.25, abs=0.3)

    user.rename("Speaker 0", "Ada")
    expect(user.names).to_have_text(["Ada", "Speaker 1"] * 2)
    user.correct(1, "seven five two four")
    expect(user.texts.nth(1)).to_have_text("seven five two four")
    user.correct(3, TEXTS[3], speaker="Ada")
    expect(user.names.last).to_have_text("Ada")
    assert user.download("txt").read_text().split("\n\n") == [
        "[00:00:00] Ada: hello world",
        "[00:00:01] Speaker 1: seven five two four",
        "[00:00:03] Ada: yes go up stop go left\n",
    ]
    for format in ("srt", "vtt"):
        subtitles = user.download(format).read_text()
        cues = pysubs2.SSAFile.from_string(subtitles)
        assert "Ada" in subtitles and "seven five two four" in cues[1].text
    five = user.saved()["words"][3]
    assert (five["word"], five["start"]) == ("five", words["nine"]["start"])

    kept = shutil.copy(user.download("json"), tmp_path / "kept.json")
    user.rename("Speaker 1", merge_with="Ada")
    expect(user.names).to_have_text(["Ada"] * 4)
    expect(user.find(".lane")).to_have_count(1)
    user.press("Undo")
    expect(user.find(".lane")).to_have_count(2)

    user.page.reload()
    expect(user.texts.nth(1)).to_have_text("seven five two four")
    user.open(kept)
    expect(user.find("#no-sound")).to_be_visible()
    user.drop(SAMPLE)
    word = user.find(".word", has_text="five")
    assert user.played_from(word.click) == pytest.approx(five["start"], abs=0.2)
    assert user.saved() == json.loads(kept.read_text())


def test_a_video_with_at_most_one_speaker(user, tmp_path):
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    with av.open(video := tmp_path / "talk.avi", "w") as file:
        picture = file.add_stream("mpeg4", 1, width=64, height=64)
        sound = file.add_stream("pcm_s16le", rate, layout="mono")
        file.mux([*picture.encode(av.VideoFrame(64, 64)), *picture.encode()])
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.rate = rate
        file.mux(sound.encode(frame))
    user.page.get_by_label("Most speakers").click()
    user.page.get_by_role("option", name="1", exact=True).click()
    user.transcribe(video)
    expect(user.texts).to_have_text(TEXTS)
    expect(user.names).to_have_text(["Speaker 0"] * 4)
    start = user.played_from(user.find(".time").last.click)
    assert start == pytest.approx(TURNS[-1]["start"], abs=0.3)


@pytest.mark.parametrize("ending", ["cancel", "server goes down"])
def test_what_has_come_is_shown_at_once_and_kept(user, relay, ending):
    relay.stall_at = b'" two"'
    user.drop(SAMPLE)
    user.press("Transcribe")
    so_far = ["hello world", "seven nine"]
    expect(user.texts).to_have_text(so_far)
    expect(user.find("#status")).to_have_text("Transcribing: 0:01 of 0:06")
    if ending == "cancel":
        user.press("Cancel")
        assert relay.client_gave_up.wait(60)
    else:
        relay.is_down = True
        expect(user.error).to_contain_text("does not answer")
    expect(user.find(".warning")).to_contain_text("The rest was not transcribed")
    saved = user.saved()
    assert [segment["text"] for segment in saved["segments"]] == [*so_far, STOPPED]
    assert saved["finish_reason"] == "length" and len(saved["warnings"]) == 1

    expect(user.find("#facts")).to_contain_text("incomplete")
    user.correct(2, "two four", speaker="Speaker 0")
    expect(user.find(".warning, .gap")).to_have_count(0)
    expect(user.find("#facts")).not_to_contain_text("incomplete")
    assert user.saved()["finish_reason"] == "stop"


def test_closing_the_tab_frees_the_server(user, relay):
    relay.stall_at = b'" two"'
    user.drop(SAMPLE)
    user.press("Transcribe")
    expect(user.texts).to_have_count(2)
    user.page.close()
    assert relay.client_gave_up.wait(60)


def test_edits_survive_bad_files_and_a_server_that_is_down(user, relay, tmp_path):
    user.press("Transcribe")
    expect(user.error).to_contain_text("Drop a recording first")
    user.transcribe(SAMPLE)
    user.correct(0, "hello Ada")
    expect(user.texts.first).to_have_text("hello Ada")

    (bad := tmp_path / "notes.mp3").write_text("These are my notes.")
    user.drop(bad)
    expect(user.error).to_contain_text("notes.mp3: ")
    user.open(shutil.copy(bad, tmp_path / "notes.json"))
    expect(user.error).to_contain_text("not JSON")
    user.press("Transcribe")
    expect(user.error).to_contain_text("not an audio or video file")
    user.wait_until_idle()
    relay.is_down = True
    user.press("Transcribe")
    address = urlsplit(relay.url).netloc
    expect(user.error).to_have_text(f"The server at {address} does not answer.")
    assert user.saved()["text"].startswith("hello Ada seven")

    relay.is_down = False
    user.transcribe(Path(shutil.copy(SAMPLE, tmp_path / "other.wav")))
    expect(user.texts).to_have_text(TEXTS)
    user.press("Undo")
    expect(user.texts.first).to_have_text("hello Ada")


@contextlib.contextmanager
def run_page(*arguments, **options):
    """Yield the process of a command that serves the page, and the page's URL."""
    command = [sys.executable, "-m", *arguments]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            line = next(line for line in process.stdout if "The page is at" in line)
            yield process, re.search(r"http://127.0.0.1:\d+/", line)[0]
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


@pytest.mark.slow_test
def test_the_transcript_survives_the_death_of_the_pages_program(
    browser, relay, tmp_path
):
    command = ["web", "--url", relay.url]
    options = {
        "cwd": SAMPLE.parents[1] / "examples/speech_to_text/vibevoice_asr",
        "env": os.environ | {"TMPDIR": str(tmp_path)},
    }
    relay.stall_at = b'" two"'
    with run_page(*command, **options) as (process, url), visit(browser, url) as user:
        user.drop(SAMPLE)
        user.press("Transcribe")
        expect(user.texts).to_have_count(2)
        # A server that says nothing for a while is not taken for a dead page.
        user.page.wait_for_timeout(20_000)
        assert user.find("#running").is_visible()
        process.kill()
        expect(user.find(".warning")).to_contain_text("The rest was not transcribed")
        user.correct(0, "hello Ada")
        expect(user.error).to_contain_text("Your transcript is still here")
        expect(user.find(".segment textarea")).to_have_value("hello Ada")
        with run_page(*command, f"--port={urlsplit(url).port}", **options):
            user.page.reload()
            user.correct(0, "hello Ada")
            expect(user.texts.first).to_have_text("hello Ada")
            assert user.saved()["text"] == f"hello Ada seven nine {STOPPED}"


@pytest.mark.slow_test
def test_the_demo_opens_with_the_sample_and_deletes_uploads(browser, tmp_path):
    env = os.environ | {"GRADIO_TEMP_DIR": str(tmp_path)}
    with run_page("demo.web", env=env) as (process, url), visit(browser, url) as user:
        user.press("Transcribe")
        expect(user.texts).to_have_text(TEXTS)
        expect(user.find("#player")).to_be_visible()
        user.transcribe(accuracy.HELD_OUT / "turns-1a.flac")
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert_all_stop(children)
    assert not list(tmp_path.rglob("*.flac"))


def test_marks_are_in_place_and_markup_stays_text_on_a_phone(browser, site, tmp_path):
    segments = [
        {"start": 0, "end": 2, "speaker": MARKUP * 3, "text": "sure unsure"},
        {"start": 8, "end": 9, "speaker": "1", "text": MARKUP * 3},
    ]
    words = [
        {"word": "sure", "start": 0, "end": 1, "probability": 0.99},
        {"word": "unsure", "start": 1, "end": 2, "probability": 0.2},
    ]
    warnings = [{"code": "loop", "message": MARKUP, "start": 3, "end": 7}]
    path = tmp_path / "<b>${1}.json"
    write_transcript(path, segments, words=words, warnings=warnings)
    with visit(browser, site[1], viewport={"width": 360, "height": 740}) as user:
        user.open(path)
        expect(user.find(".doubtful")).to_have_text(["unsure"])
        gap = "[Not transcribed 00:00:03 to 00:00:07]"
        expect(user.find("#text > * > p")).to_have_text(
            ["sure unsure", f"{MARKUP} (until 0:07)", gap, MARKUP * 3]
        )
        user.press("1 doubtful word")
        expect(user.find(".word.spoken")).to_have_text("unsure")
        user.rename("Speaker 1", "<i>Ada</i>")
        expect(user.names).to_have_text([MARKUP * 3, "", "<i>Ada</i>"])
        assert user.find("#view").locator("img, b, i").count() == 0
        for element in ("html", "#text"):
            assert user.find(element).evaluate("e => e.scrollWidth <= e.clientWidth")


def test_an_hours_transcript_stays_quick(user, tmp_path):
    rng = np.random.default_rng(0)
    segments, words = [], []
    for index in range(120):
        texts = [f"word{n}" for n in rng.integers(2000, size=90)]
        turn = {"start": 30 * index, "end": 30 * index + 30, "speaker": str(index % 5)}
        segments.append(turn | {"text": " ".join(texts)})
        for text, start in zip(texts, turn["start"] + np.arange(90) / 3):
            times = {"start": start, "end": start + 0.3}
            words.append(
                turn | times | {"word": text, "probability": rng.random() ** 0.1}
            )
    path = write_transcript(tmp_path / "hour.json", segments, words=words)

    @contextlib.contextmanager
    def timed(name):
        start = time.monotonic()
        yield
        print(f"{name}: {time.monotonic() - start:.2f} s")

    with timed("open"):
        user.open(path)
        expect(user.texts).to_have_count(120)
    # Times depend on the machine's load. What keeps them short does not.
    user.find(".word").first.evaluate("word => { window.first = word; }")
    sizes = []
    user.page.on("request", lambda r: sizes.append(len(r.post_data_buffer or b"")))
    with timed("correct"):
        user.correct(100, "corrected " + segments[100]["text"])
        expect(user.texts.nth(100)).to_contain_text("corrected")
    with timed("rename"):
        user.rename("Speaker 0", "Ada")
        expect(user.names.nth(115)).to_have_text("Ada")
    assert user.page.evaluate("window.first.isConnected")
    assert 0 < max(sizes) < path.stat().st_size / 5
    with timed("download"):
        saved = user.saved()
    assert len(saved["words"]) == 120 * 90 + 1


def assert_heard_the_sample(user):
    """On a busy machine, the browser may drop a little of the microphone's sound."""
    heard = " ".join(user.texts.all_text_contents())
    assert jiwer.wer(" ".join(TEXTS), heard) < 0.35, heard


def test_a_recording_is_transcribed_when_it_stops(user):
    user.press("Record")
    expect(user.find("#status")).to_contain_text("It is transcribed when you stop")
    user.stop_recording(after_s=8)
    expect(user.find("#name")).to_have_text("recording.flac")
    user.wait_until_idle()
    assert_heard_the_sample(user)


def test_live_captions_are_kept_with_their_recording(live):
    user, _ = live
    user.press("Record")
    expect(user.texts.first).to_be_visible()
    user.stop_recording(after_s=8)
    user.wait_until_idle()
    assert_heard_the_sample(user)
    assert set(user.names.all_text_contents()) >= set(NAMES)

    saved = user.saved()
    assert (saved["finish_reason"], saved["warnings"]) == ("stop", [])
    expect(user.find("#player")).to_be_visible()
    samples, rate = soundfile.read(user.download("flac"))
    assert len(samples) / rate == pytest.approx(saved["duration"], abs=0.01)
    first_sound = np.argmax(np.abs(samples) > 0.02) / rate
    assert saved["words"][0]["start"] == pytest.approx(first_sound, abs=0.2)


def test_the_recording_goes_on_when_the_live_server_goes_down(live):
    user, relay = live
    user.press("Record")
    expect(user.texts.first).to_be_visible()
    first_words = user.texts.first.text_content()
    relay.is_down = True
    expect(user.error).to_contain_text("The recording is kept")
    user.stop_recording(after_s=8)
    expect(user.find(".warning")).to_contain_text("The rest was not transcribed")
    expect(user.texts.first).to_contain_text(first_words)
    expect(user.find("#player")).to_be_visible()

    relay.is_down = False
    user.press("Transcribe")
    expect(user.find("#undo")).to_be_visible()
    expect(user.find(".warning")).to_have_count(0)
    assert_heard_the_sample(user)


def test_leaving_during_live_captions_ends_the_session(live, streaming_server):
    user, _ = live
    user.press("Record")
    expect(user.texts.first).to_be_visible()
    assert streaming_server.metric("vllm:transcription_live_sessions") == 1
    user.page.close()
    deadline = time.monotonic() + 60
    while streaming_server.metric("vllm:transcription_live_sessions"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_another_site_cannot_open_the_microphones_socket(site):
    url = site[1].replace("http", "ws") + "microphone"
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="http://127.0.0.1:1")
