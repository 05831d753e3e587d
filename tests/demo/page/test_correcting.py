# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Listening, correcting and downloading, none of which needs a server."""

import csv
import json
import shutil
import zipfile
from fractions import Fraction

import av
import numpy as np
import pysubs2
import pytest
import soundfile
from playwright.sync_api import expect

from .user import NAMES, OTHER, SAMPLE, TEXTS, read, texts_in, wait_until, write_talk

MARKUP = "<img src=x onerror=alert(1)>${1}{{a}}"


@pytest.fixture
def talk(folder):
    doubtful = ("nine", "left")
    return write_talk(
        folder / "talk.json", folder / "talk.wav", doubtful, mine=2**60 + 1
    )


@pytest.fixture
def user(visit, talk):
    user = visit("talk.json")
    expect(user.texts).to_have_text(TEXTS)
    return user


def word_in(path, text):
    return next(word for word in read(path)["words"] if word["word"] == text)


def test_listen_correct_undo_and_redo(user, talk):
    original, nine = talk.read_bytes(), word_in(talk, "nine")
    start = user.played_from(user.find(".word", has_text="nine").click)
    assert start == pytest.approx(nine["start"], abs=0.2)
    expect(user.find(".word").last).to_contain_class("spoken")
    assert user.played_from(user.find(".track").first.click) == pytest.approx(
        3.25, abs=0.3
    )

    expect(user.find("#undo")).to_be_disabled()
    user.correct(1, "seven five two four")
    assert word_in(talk, "five")["start"] == nine["start"]
    assert read(talk)["mine"] == 2**60 + 1
    user.rename("Speaker 0", "Ada")
    expect(user.names).to_have_text(["Ada", "Speaker 1"] * 2)
    edited = talk.read_bytes()

    user.page.reload()
    user.press("Undo")
    expect(user.names).to_have_text(NAMES)
    user.press("Undo")
    expect(user.find("#undo")).to_be_disabled()
    assert talk.read_bytes() == original
    user.press("Redo")
    user.press("Redo")
    expect(user.names.first).to_have_text("Ada")
    assert talk.read_bytes() == edited


@pytest.mark.parametrize(
    ("name", "merge_with", "names"),
    [
        ("Ada", None, ["Speaker 0", "Ada"] * 2),
        (None, "Speaker 0", ["Speaker 0"] * 4),
        ("Ada", "Speaker 0", ["Ada"] * 4),
    ],
    ids=["rename", "merge", "both"],
)
def test_a_new_speaker_stays_when_an_open_editor_is_saved(
    user, name, merge_with, names
):
    user.edit(1, "seven")
    user.rename("Speaker 1", name, merge_with)
    expect(user.names).to_have_text(names)
    user.typing.fill("seven five")
    user.press("Save")
    expect(user.typing).to_have_count(0)
    expect(user.texts.nth(1)).to_have_text("seven five")
    expect(user.names).to_have_text(names)


def test_typing_is_saved_when_another_editor_opens_but_not_on_escape(user, talk):
    user.edit(0, "hello Ada")
    user.edit(2, "never mind")
    expect(user.typing).to_have_count(1)
    expect(user.texts.first).to_have_text("hello Ada")
    user.type("Escape")
    user.page.reload()
    expect(user.texts).to_have_text(["hello Ada", *TEXTS[1:]])
    expect(user.typing).to_have_count(0)
    assert texts_in(talk) == ["hello Ada", *TEXTS[1:]]


def test_split_give_a_part_to_a_new_speaker_and_delete(user, talk):
    two = word_in(talk, "two")
    user.edit(1, "🙂🙂 seven nine two four")
    user.press("Split")
    expect(user.error).to_contain_text("put the cursor between two words")
    user.typing.evaluate(
        "t => t.selectionEnd = t.selectionStart = t.value.indexOf('two')"
    )
    user.press("Split")
    expect(user.texts).to_have_text(
        [TEXTS[0], "🙂🙂 seven nine", "two four", *TEXTS[2:]]
    )
    expect(user.error).to_be_hidden()

    row = user.edit(2)
    row.locator("select").select_option(label="New speaker…")
    row.get_by_placeholder("Name").fill("7")
    user.press("Save")
    expect(user.names).to_have_text([*NAMES[:2], "7", *NAMES[2:]])
    assert word_in(talk, "two") == two | {"speaker": "7"}

    user.edit(0, " ").locator("textarea").press("Enter")
    expect(user.texts).to_have_count(4)
    expect(user.typing).to_have_count(0)


def test_find_and_replace(user, talk):
    starts = [word["start"] for word in read(talk)["words"]]
    user.press("Find")
    user.find("#phrase").fill("o")
    expect(user.find("#found")).to_have_text("Not found")
    user.find("#phrase").fill("GO")
    expect(user.find("#found")).to_have_text("1 of 2")
    expect(user.find(".found")).to_have_text(["go", "go"])
    user.press("Next")
    expect(user.find("#found")).to_have_text("2 of 2")
    user.find("#replacement").fill("turn")
    user.press("Replace")
    expect(user.texts.last).to_have_text("stop turn left")
    expect(user.texts.nth(2)).to_have_text(TEXTS[2])
    user.press("Undo")
    expect(user.find("#found")).to_contain_text("of 2")
    user.press("Replace all")
    expect(user.find("#notice")).to_have_text("Replaced 2.")
    assert texts_in(talk) == [text.replace("go", "turn") for text in TEXTS]
    assert [word["start"] for word in read(talk)["words"]] == starts
    user.find("#phrase").fill("TURN")
    expect(user.find("#found")).to_have_text("1 of 2")
    user.find("#match-case").check()
    expect(user.find("#found")).to_have_text("Not found")


def test_a_whole_correction_by_keyboard(visit, talk, tmp_path):
    user = visit()
    spoken, text = user.find(".word.spoken"), user.find("#text")
    other = shutil.copy(OTHER, tmp_path / "other.flac")
    user.page.on("filechooser", lambda chooser: chooser.set_files(other))
    user.tab_to("#add")
    user.type("Enter")
    user.expect_open("other.flac")
    user.tab_to("nav a", "Shift+Tab")
    user.type("ArrowDown")
    user.type("Enter")
    expect(user.texts).to_have_text(TEXTS)
    expect(text).to_be_focused()
    user.wait_for_sound()
    user.type("-", "-", "Space")
    user.expect_playing()
    expect(user.player).to_have_js_property("playbackRate", 0.5)
    user.type("Space")
    user.expect_playing(False)

    user.type("Home", "d")
    expect(spoken).to_have_text("nine")
    user.type("a")
    expect(user.find(".doubtful")).to_have_text(["left"])
    assert (
        word_in(talk, "nine").items() >= {"accepted": True, "probability": 0.2}.items()
    )
    # The next one is played, and the player waits there.
    expect(spoken).to_have_text("left")
    user.expect_playing(False)

    user.type("ArrowLeft", "Enter")
    user.keys.type(" far")
    before = user.seconds
    user.type("Alt+j")
    assert user.seconds == pytest.approx(before - 3, abs=0.01)
    user.type("Alt+k")
    user.expect_playing()
    user.type("Alt+k")
    user.expect_playing(False)
    expect(user.typing).to_have_value("stop go far left")
    user.type("Control+Enter")
    expect(user.texts).to_have_text([*TEXTS[:3], "stop go far", "left"])
    expect(text).to_be_focused()
    expect(spoken).to_have_text("left")

    user.type("ArrowUp", "ArrowUp", "n")
    expect(user.find("#new-name")).to_be_focused()
    user.keys.type("Ada L\n")
    expect(user.names.first).to_have_text("Ada L")
    expect(text).to_be_focused()
    user.type("Control+z")
    expect(user.names.first).to_have_text("Speaker 0")
    user.type("Control+Shift+z")
    expect(user.names.first).to_have_text("Ada L")

    user.type("f")
    expect(user.find("#phrase")).to_be_focused()
    user.keys.type("hello world")
    user.type("Tab")
    user.keys.type("good day\n")
    expect(user.texts.first).to_have_text("good day")
    user.type("Escape")
    expect(text).to_be_focused()

    # On a button, the space bar presses it.
    user.tab_to("#download", "Shift+Tab")
    user.type("Space")
    expect(user.find("#formats")).to_be_visible()
    user.tab_to("[value=txt]")
    download = user.receive(lambda: user.type("Enter"))
    assert download.read_text().startswith("[00:00:00] Ada L: good day")
    user.expect_playing(False)


def test_downloads_with_and_without_the_names(visit, folder):
    talk = write_talk(folder / "ada.json", folder / "ada.wav")
    user = visit("ada.json")
    user.rename("Speaker 0", "Ada")
    # What is still being typed belongs in the download.
    user.edit(0, "hello Ada's world")
    assert user.download("txt").read_text().split("\n\n")[:2] == [
        "[00:00:00] Ada: hello Ada's world",
        f"[00:00:01] Speaker 1: {TEXTS[1]}",
    ]
    for format in ("srt", "vtt"):
        cues = pysubs2.SSAFile.from_string(user.download(format).read_text())
        assert TEXTS[1] in cues[1].text
    rows = csv.reader(user.download("csv").open(encoding="utf-8-sig"))
    assert {"Ada", "hello Ada's world"} <= set(list(rows)[1])
    assert read(user.download("json")) == (saved := read(talk))
    assert soundfile.info(user.download("flac")).duration == pytest.approx(6.5, abs=0.1)

    user.press("Download")
    user.find("#redact").check()
    expect(user.find("#redacted")).to_have_value("Ada -> P1\n")
    download = user.download("docx")
    assert download.name == "P1.docx"
    with zipfile.ZipFile(download) as file:
        assert b"hello P1's world" in file.read("word/document.xml")
        for part in ("word/document.xml", "docProps/core.xml"):
            assert b"Ada" not in file.read(part)
    expect(user.find("#formats output")).to_contain_text("Ada: ")
    assert "ada" not in user.download("json").read_text().lower().split('"sha')[0]
    assert read(talk) == saved

    user.press("Close")
    user.rename("Speaker 1", "Grace")
    user.press("Download")
    expect(user.find("#redacted")).to_have_value("Ada -> P1\nGrace -> P2\n")


def write_video(path, codec, delay_s):
    """Its picture is brighter with each second. Its tracks begin after `delay_s`."""
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    with av.open(path, "w") as file:
        picture = file.add_stream(codec, 25, width=64, height=48)
        sound = file.add_stream("mp2", 32000, layout="mono")
        for index in range(160):
            pixels = np.full((48, 64, 3), 30 * (1 + index // 25), np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = 25 * delay_s + index, Fraction(1, 25)
            file.mux(picture.encode(frame))
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.rate, frame.pts, frame.time_base = rate, rate * delay_s, Fraction(1, rate)
        file.mux([*picture.encode(), *sound.encode(frame), *sound.encode()])
    return path


def test_the_picture_keeps_time_in_a_format_that_no_browser_plays(visit, folder):
    video = write_video(folder / "talk.ts", "mpeg2video", delay_s=100)
    write_talk(folder / "talk.json", video)
    user = visit("talk.json")
    user.wait_for_sound()

    def shown_second():
        red = user.find("#picture").evaluate(
            """picture => {
                const canvas = new OffscreenCanvas(1, 1).getContext("2d");
                canvas.drawImage(picture, 0, 0, 1, 1);
                return canvas.getImageData(0, 0, 1, 1).data[0];
            }"""
        )
        return round(red / 30) - 1

    expect(user.find("#picture")).to_be_visible()
    user.find("#text").focus()
    for keys, second in [(["End"], 5), (["Home", "ArrowDown"], 1)]:
        user.type(*keys)
        assert int(user.seconds) == second
        wait_until(lambda second=second: shown_second() == second)
    user.find("#speed").select_option("2")
    user.find("#speed").press("Space")
    expect(user.player).to_have_js_property("playbackRate", 2)
    wait_until(lambda: shown_second() == 6)


def test_marks_are_in_place_and_markup_stays_text_on_a_phone(visit, tmp_path):
    segments = [
        {"start": 0, "end": 2, "speaker": MARKUP * 3, "text": "sure unsure"},
        {"start": 8, "end": 9, "speaker": "1", "text": MARKUP * 3},
    ]
    words = [
        {"word": "sure", "start": 0, "end": 1, "probability": 0.99},
        {"word": "unsure", "start": 1, "end": 2, "probability": 0.2},
    ]
    warnings = [{"code": "loop", "message": MARKUP, "start": 3, "end": 7}]
    answer = {"duration": 9, "segments": segments, "words": words, "warnings": warnings}
    (path := tmp_path / "<b>${1} #%41?.json").write_text(json.dumps(answer))
    user = visit()
    user.page.set_viewport_size({"width": 360, "height": 740})
    user.drop(path)
    user.expect_open(path.name)
    user.page.reload()
    gap = "[Not transcribed 00:00:03 to 00:00:07]"
    expect(user.find("#text > * > p")).to_have_text(
        ["sure unsure", f"{MARKUP} (until 0:07)", gap, MARKUP * 3]
    )
    user.press("1 doubtful word")
    expect(user.find(".word.spoken")).to_have_text("unsure")
    user.press("Accept “unsure”")
    expect(user.find(".doubtful")).to_have_count(0)
    user.rename("Speaker 1", "<i>Ada</i>")
    expect(user.names).to_have_text([MARKUP * 3, "", "<i>Ada</i>"])
    assert user.find("img:not(#picture), b, i").count() == 0
    for element in ("html", "#text"):
        assert user.find(element).evaluate("e => e.scrollWidth <= e.clientWidth")


def test_an_hours_transcript_keeps_its_rows_and_its_place(visit, folder):
    rng = np.random.default_rng(0)
    segments, words = [], []
    for index in range(120):
        texts = [f"word{n}" for n in rng.integers(2000, size=90)]
        turn = {"start": 30 * index, "end": 30 * index + 30, "speaker": str(index % 5)}
        segments.append(turn | {"text": " ".join(texts)})
        for text, start in zip(texts, turn["start"] + np.arange(90) / 4):
            words.append(turn | {"word": text, "start": start, "end": start + 0.25})
    answer = {"duration": 3600, "segments": segments, "words": words}
    (path := folder / "hour.json").write_text(json.dumps(answer))
    # It does not name its recording, so its own name and its duration do.
    soundfile.write(folder / "hour.flac", np.zeros(1000 * 3600, np.int16), 1000)
    user = visit("hour.json")
    expect(user.find("#facts")).to_contain_text("sound from hour.flac")
    user.find(".word").first.evaluate("word => { window.first = word; }")

    def scrolled():
        return user.find("#text").evaluate("text => text.scrollTop")

    # After a click on a button, the space bar neither presses that nor scrolls.
    user.wait_for_sound()
    user.press("Keys")
    user.type("Escape")
    user.find(".word").first.click()
    user.expect_playing()
    user.type("Space")
    user.expect_playing(False)
    assert scrolled() == 0
    user.type("PageDown")
    wait_until(scrolled)
    user.type("End", "Enter")
    user.keys.type(" corrected\n")
    expect(user.texts.last).to_contain_text("corrected")
    expect(user.texts.last).to_be_in_viewport()
    assert user.page.evaluate("window.first.isConnected")
    assert len(read(path)["words"]) == 120 * 90 + 1
    user.press("Undo")
    expect(user.texts.last).not_to_contain_text("corrected")
    user.press("Redo")
    expect(user.texts.last).to_contain_text("corrected")
    user.type("Space")
    user.expect_playing()


@pytest.mark.parametrize("leaving", ["reload", "close", "close while cut off"])
def test_typing_outlasts_its_tab(visit, site, user, talk, leaving):
    user.edit(0, "hello Ada")
    if leaving == "reload":
        user.page.reload()
    else:
        site.line.is_down = leaving != "close"
        user.page.close()
        if leaving == "close":
            wait_until(lambda: texts_in(talk)[0] == "hello Ada")
        site.line.is_down = False
        user = visit("talk.json")
    expect(user.texts.first).to_have_text("hello Ada")
    expect(user.typing).to_have_count(0)
    assert texts_in(talk) == ["hello Ada", *TEXTS[1:]]


@pytest.mark.parametrize("outage", ["connection", "program"])
def test_edits_wait_for_the_pages_program(site, user, talk, outage):
    user.wait_for_sound()
    site.line.is_down = True
    if outage == "program":
        site.stop()
    user.edit(0, "hello Ada")
    user.edit(1, "seven").locator("textarea").press("Enter")
    expect(user.error).to_contain_text("does not answer")
    assert texts_in(talk) == TEXTS
    if outage == "program":
        site.start()
    site.line.is_down = False
    expect(user.typing).to_have_count(0)
    expect(user.error).to_be_hidden()
    assert texts_in(talk) == ["hello Ada", "seven", *TEXTS[2:]]
    user.find(".word", has_text="yes").click()
    expect(user.find(".word").last).to_contain_class("spoken")


def test_two_tabs_never_undo_each_others_edits(visit, site, user, talk):
    other = visit("talk.json")
    other.edit(0, "hello Grace")
    user.page.bring_to_front()
    user.correct(0, "hello Ada")

    other.page.bring_to_front()
    expect(other.find(".segment .error")).to_contain_text("your text is not saved yet")
    expect(other.find("#notice")).to_contain_text("Another tab or program")
    expect(other.texts.first).to_have_text("hello Ada")
    expect(other.typing).to_have_value("hello Grace")
    other.page.reload()
    expect(other.typing).to_have_value("hello Grace")
    assert texts_in(talk)[0] == "hello Ada"
    other.press("Save")
    expect(other.texts.first).to_have_text("hello Grace")

    user.page.bring_to_front()
    expect(user.texts.first).to_have_text("hello Grace")
    expect(user.find("#notice")).to_contain_text("Another tab or program")
    expect(user.find("#undo")).to_be_disabled()


def test_an_edit_of_an_older_version_is_refused_or_fitted_in(site, user, talk):
    def edit_by_hand(old, new):
        talk.write_text(talk.read_text().replace(old, new))

    user.press("Speaker 0")
    user.find("#new-name").fill("Ada")
    edit_by_hand("world", "there")
    user.type("Enter")
    expect(user.find("#rename .error")).to_contain_text("Your change was not saved")
    user.type("Enter")
    expect(user.names.first).to_have_text("Ada")

    # The tab cannot see this change before it sends its own, to another segment.
    user.edit(1, "seven")
    site.line.is_down = True
    user.type("Enter")
    expect(user.error).to_contain_text("does not answer")
    edit_by_hand("left", "right")
    site.line.is_down = False
    expect(user.typing).to_have_count(0)
    assert texts_in(talk) == ["hello there", "seven", TEXTS[2], "stop go right"]

    # Typing also outlasts a file that cannot be read for a while.
    user.edit(2, "yes")
    edit_by_hand('"segments": [', '"segments": [,')
    expect(user.error).to_contain_text("not JSON")
    user.open("talk.wav")
    edit_by_hand("[,", "[")
    expect(user.typing).to_have_value("yes")
    expect(user.error).to_be_hidden()


def test_another_recording_of_the_same_length_is_noticed(visit, folder, tmp_path):
    talk = write_talk(folder / "talk.json", tmp_path / "interviews/talk.wav")
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    soundfile.write(other := tmp_path / "other.wav", samples[::-1], rate)
    assert other.stat().st_size == SAMPLE.stat().st_size
    user = visit("talk.json")
    expect(user.find("#no-sound")).to_contain_text("start the page with --recordings")

    user.drop(other)
    expect(user.find("#recording")).to_contain_text("other.wav is not the file")
    expect(user.player).to_be_hidden()
    user.press("Use it")
    expect(user.find("#facts")).to_contain_text("sound from other.wav")
    assert read(talk)["recording"]["path"] == "other.wav"
    user.press("Undo")
    expect(user.find("#no-sound")).to_be_visible()

    # The right one is known by its content, whatever it is called.
    user.add(shutil.copy(SAMPLE, tmp_path / "renamed.wav"))
    expect(user.find("#facts")).to_contain_text("sound from renamed.wav")
    user.wait_for_sound()
    user.press("Recording")
    user.find("#recordings").select_option(label="other.wav")
    user.press("Use it")
    expect(user.find("#facts")).to_contain_text("sound from other.wav")


def test_without_the_token_there_is_no_page(browser, site, talk):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(site.url.partition("?")[0])
        expect(page.locator("body")).to_contain_text("with its token")
        page.goto(site.url)
        expect(page.locator("nav")).to_contain_text("talk.json")
        assert "token" not in page.url
        assert page.evaluate("document.cookie") == ""
