# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The page's program, and someone who uses the page."""

import contextlib
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from playwright.sync_api import expect

from demo import accuracy
from examples.speech_to_text.vibevoice_asr.web.client import Client
from examples.speech_to_text.vibevoice_asr.web.folder import Folder
from examples.speech_to_text.vibevoice_asr.web.page import serve_page
from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

from .relay import Relay

SAMPLE = Path(accuracy.__file__).with_name("sample.wav")
TURNS = json.loads(SAMPLE.with_suffix(".json").read_text())[SAMPLE.name]
TEXTS = [turn["text"] for turn in TURNS]
NAMES = [f"Speaker {turn['speaker']}" for turn in TURNS]
OTHER = accuracy.HELD_OUT / "turns-1a.flac"
KEY = "key-of-the-test"
TIMEOUT_S = 60


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def read(path):
    return json.loads(path.read_bytes())


def texts_in(path):
    return [segment["text"] for segment in read(path)["segments"]]


def write_talk(path, recording=None, doubtful=(), **fields):
    """Write the sample's transcript, and copy the sample to `recording`."""
    words = []
    for turn in TURNS:
        step = (turn["end"] - turn["start"]) / len(texts := turn["text"].split())
        for index, word in enumerate(texts):
            start = round(turn["start"] + index * step, 2)
            times = {"start": start, "end": min(start + step, turn["end"])}
            probability = 0.2 if word in doubtful else 0.99
            own = {"word": word, "speaker": turn["speaker"], "probability": probability}
            words.append(times | own)
    answer = {"duration": 6.5, "segments": TURNS, "words": words} | fields
    transcript = SavedTranscript.from_dict(answer)
    if recording:
        recording.parent.mkdir(exist_ok=True)
        if not recording.exists():
            shutil.copy(SAMPLE, recording)
        transcript = replace(transcript, recording=RecordingFile.of(recording))
    transcript.save(path)
    return path


class Site(contextlib.ExitStack):
    """The browser reaches the page's program over a `line` that can be cut."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._port, self._url = folder, 0, None
        self._program = self.enter_context(contextlib.ExitStack())
        # Its server refuses every connection, until `start` is given another.
        self.server = self.enter_context(Relay("http://127.0.0.1:0").running())
        self.server.is_down = True

    def start(self, server=None, recordings=None):
        """Start the program, or start it again on the same port."""
        self.stop()
        if server:
            self.server = self.enter_context(Relay(server.url).running())
        client, folder = Client(self.server.url, KEY), Folder(self._folder, recordings)
        url = self._program.enter_context(serve_page(client, folder, port=self._port))
        if not self._url:
            self._port = urlsplit(url).port
            self.line = self.enter_context(Relay(url).running())
            self._url = f"{self.line.url}/?{urlsplit(url).query}"

    def stop(self):
        self._program.close()

    @property
    def url(self):
        if not self._url:
            self.start()
        return self._url


class User:
    def __init__(self, page, url, name, downloads):
        self._downloads = downloads
        self.page, self.find, self.keys = page, page.locator, page.keyboard
        self.errors, self.hosts = [], set()
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda r: self.hosts.add(urlsplit(r.url).hostname))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{url}#{quote(name)}" if name else url)
        expect(self.find("#folder")).to_contain_text("Saved in")
        self.texts = self.find(".segment > p")
        self.names = self.find(".segment > .name")
        self.entries = self.find("nav a > span")
        self.typing = self.find(".segment textarea")
        self.error = self.find("#error")
        self.player = self.find("#player")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def type(self, *keys):
        for key in keys:
            self.keys.press(key)

    def tab_to(self, selector, key="Tab"):
        for _ in range(30):
            if self.page.evaluate("s => document.activeElement.matches(s)", selector):
                return
            self.keys.press(key)
        raise AssertionError(f"{key} does not lead to {selector}")

    def add(self, *paths):
        self.find("#files").set_input_files(paths)

    def drop(self, *paths):
        files = [[path.name, list(path.read_bytes())] for path in paths]
        self.page.evaluate(
            """json => {
                const dataTransfer = new DataTransfer();
                for (const [name, bytes] of JSON.parse(json))
                    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
                dispatchEvent(Object.assign(new Event("drop"), { dataTransfer }));
            }""",
            json.dumps(files),
        )

    def open(self, name):
        self.entries.get_by_text(name, exact=True).click()
        self.expect_open(name)

    def expect_open(self, name):
        expect(self.find("#name")).to_have_text(name)

    def transcribe(self, path):
        self.add(path)
        self.expect_open(path.name)
        self.press("Transcribe")
        self.expect_open(f"{path.stem}.json")

    def rename(self, speaker, name=None, merge_with=None):
        self.press(speaker)
        if name:
            self.find("#new-name").fill(name)
        if merge_with:
            self.find("#merge").select_option(label=merge_with)
        self.find("#rename").get_by_text("Save").click()

    def edit(self, index, text=None):
        """Open a segment's editor, and return its row."""
        row = self.find(".segment").nth(index)
        row.locator(".edit").click()
        if text is not None:
            row.locator("textarea").fill(text)
        return row

    def correct(self, index, text, speaker=None):
        row = self.edit(index, text)
        if speaker:
            row.locator("select").select_option(label=speaker)
        row.locator("textarea").press("Enter")
        expect(self.typing).to_have_count(0)
        expect(self.texts.nth(index)).to_have_text(text)

    def receive(self, action):
        """The file that the action downloads."""
        for path in self._downloads.iterdir():
            path.unlink()
        if self.page.context.browser.browser_type.name == "chromium":
            with self.page.expect_download() as download:
                action()
            name = download.value.suggested_filename
            return download.value.path().rename(self._downloads / name)

        # Firefox does not tell Playwright of a file that a script has made.
        def whole_file():
            files = list(self._downloads.iterdir())
            is_whole = len(files) == 1 and files[0].suffix != ".part"
            with contextlib.suppress(FileNotFoundError):
                return is_whole and files[0].stat().st_size and files[0]

        action()
        return wait_until(whole_file)

    def download(self, extension):
        if not self.find("#formats").is_visible():
            self.press("Download")
        path = self.receive(self.find("#formats").get_by_text(f".{extension}").click)
        assert path.suffix == f".{extension}"
        return path

    def wait_for_sound(self):
        wait_until(lambda: self.player.evaluate("audio => audio.readyState >= 3"))

    @property
    def seconds(self):
        return self.player.evaluate("audio => audio.currentTime")

    def expect_playing(self, is_playing=True):
        expect(self.player).to_have_js_property("paused", not is_playing)

    def played_from(self, click):
        """The second to which `click` takes the player."""
        self.wait_for_sound()
        self.player.evaluate(
            """audio => { audio.sought = new Promise(resolve => audio.addEventListener(
                "seeking", () => resolve(audio.currentTime), {once: true})); }"""
        )
        click()
        return self.player.evaluate("audio => audio.sought")
