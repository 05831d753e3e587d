# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A user of the page, in Chromium, and a network that can fail."""

import contextlib
import json
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

from playwright.sync_api import expect


class User:
    def __init__(self, page, url):
        self.page = page
        self.find = page.locator
        self.errors = []
        self.hosts = set()
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda r: self.hosts.add(urlsplit(r.url).hostname))
        self._requests = set()
        page.on("request", lambda request: self._requests.add(request))
        for event in ("requestfinished", "requestfailed"):
            page.on(event, lambda request: self._requests.discard(request))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        self.find("#welcome").wait_for()
        self.texts = self.find(".segment > p")
        self.names = self.find(".segment > .name")
        self.error = self.find("#error")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def drop(self, path):
        """The file lands on the drop zone, which may hold another already."""
        zone = self.find("#recording")
        box = zone.bounding_box()
        drag = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        drag["data"] = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        browser = self.page.context.new_cdp_session(self.page)
        for type in ("dragEnter", "dragOver", "drop"):
            browser.send("Input.dispatchDragEvent", {"type": type, **drag})
        expect(zone.locator(".file-preview")).to_contain_text(path.stem)

    def transcribe(self, path):
        self.drop(path)
        self.press("Transcribe")
        expect(self.find("#name")).to_have_text(path.name)
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.find("#running")).to_be_hidden()
        # Gradio ignores a button until the last of its answer has come.
        while any("/queue/" in request.url for request in self._requests):
            self.page.wait_for_timeout(20)

    def stop_recording(self, after_s):
        self.page.wait_for_function(
            r"([status, s]) => status.textContent.match(/:(\d+)/)?.[1] >= s",
            arg=[self.find("#status").element_handle(), after_s],
        )
        self.press("Stop")

    def open(self, path):
        with self.page.expect_file_chooser() as chooser:
            self.press("Open a saved transcript")
        chooser.value.set_files(path)

    def rename(self, speaker, name=None, merge_with=None):
        self.press(speaker)
        if name:
            self.find("#new-name").fill(name)
        else:
            self.find("#merge").select_option(label=merge_with)
        self.find("#rename").get_by_text("Save").click()

    def correct(self, index, text, speaker=None):
        row = self.find(".segment").nth(index)
        row.locator(".edit").click()
        if speaker:
            row.locator("select").select_option(label=speaker)
        row.locator("textarea").fill(text)
        row.locator("textarea").press("Enter")

    def download(self, extension):
        self.find("summary").click()
        with self.page.expect_download() as download:
            self.find("#formats").get_by_text(f".{extension}").click()
        assert download.value.suggested_filename.endswith(f".{extension}")
        return download.value.path()

    def saved(self):
        return json.loads(self.download("json").read_text())

    def played_from(self, click):
        """The second to which `click` takes the player."""
        player = self.find("#player")
        expect(player).to_have_js_property("readyState", 4)
        player.evaluate(
            """audio => { audio.sought = new Promise(resolve => audio.addEventListener(
                "seeking", () => resolve(audio.currentTime), {once: true})); }"""
        )
        click()
        return player.evaluate("audio => audio.sought")


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to a server and back, unless it is told to stall or to break."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._target = ("127.0.0.1", urlsplit(server.url).port)
        self.reset()

    def reset(self):
        self.is_down = False
        # The answer is held back from where it has these bytes.
        self.stall_at = None
        self.sent = b""
        self.client_gave_up = threading.Event()

    def finish_request(self, client, address):
        is_stalled = False
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(self._target) as server,
        ):
            while not self.is_down:
                sources = [client] if is_stalled else [client, server]
                for source in select.select(sources, [], [], 0.05)[0]:
                    if not (data := source.recv(1 << 16)) or self.is_down:
                        if is_stalled:
                            self.client_gave_up.set()
                        return
                    if source is client:
                        self.sent += data
                        server.sendall(data)
                        continue
                    if self.stall_at and self.stall_at in data:
                        data, is_stalled = data.partition(self.stall_at)[0], True
                    client.sendall(data)

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield self
        finally:
            self.is_down = True
            self.shutdown()
            self.server_close()
