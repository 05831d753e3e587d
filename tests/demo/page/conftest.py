# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each of the page's tests runs in Chromium and in Firefox."""

import contextlib
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from .user import SAMPLE, TIMEOUT_S, Site, User, wait_until

_CHROMIUM_FLAGS = ["--use-fake-ui-for-media-stream", "--disable-quic", "--disable-gpu"]
_FIREFOX_SETTINGS = {
    "media.navigator.permission.disabled": True,
    # Playwright would have it take a tone for the microphone.
    "media.navigator.streams.fake": False,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "app.update.disabledForTesting": True,
}


@pytest.fixture(scope="module")
def sound_card(tmp_path_factory):
    """The environment in which a program's microphone hears the sink `room`."""
    if not shutil.which("pulseaudio"):
        pytest.skip("needs PulseAudio")
    home = tmp_path_factory.mktemp("pulse")
    modules = [
        "null-sink sink_name=speakers norewinds=1",
        "null-sink sink_name=room norewinds=1 channels=1",
        "remap-source master=room.monitor source_name=microphone",
        f"native-protocol-unix socket={home}/socket auth-anonymous=1",
    ]
    command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--disable-shm"]
    command += [f"--load=module-{module}" for module in modules]
    own = {"PATH": os.environ["PATH"], "HOME": home, "XDG_RUNTIME_DIR": home}
    with subprocess.Popen(command, env=own, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((home / "socket").exists)
            yield os.environ | {"PULSE_SERVER": f"unix:{home}/socket"}
        finally:
            process.terminate()


@pytest.fixture
def speak(sound_card):
    """Say the sample into the microphone, and return once it has been said."""
    command = ["paplay", "--device=room", SAMPLE]
    return lambda: subprocess.run(command, env=sound_card, check=True)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, sound_card, downloads):
    name = request.param
    if not (path := shutil.which(name) or shutil.which(f"{name}-esr")):
        pytest.skip(f"needs {name}")
    options = {"args": _CHROMIUM_FLAGS}
    if name == "firefox":
        # This channel drives a Firefox that Playwright has not patched.
        options = {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_SETTINGS}
    options |= {"executable_path": path, "env": sound_card, "downloads_path": downloads}
    expect.set_options(timeout=1000 * TIMEOUT_S)
    with (
        sync_playwright() as playwright,
        playwright[name].launch(**options) as browser,
    ):
        yield browser


@pytest.fixture(autouse=True)
def own_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_CONFIG_ROOT", str(tmp_path / "config"))


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "folder").mkdir()
    return path


@pytest.fixture
def site(folder):
    with Site(folder) as site:
        yield site


@pytest.fixture
def visit(browser, site, downloads):
    """Opens a tab. All tabs are of one browser profile."""
    users = []

    def visit(name="", url=None):
        users.append(User(context.new_page(), url or site.url, name, downloads))
        return users[-1]

    with contextlib.closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * TIMEOUT_S)
        yield visit
    # Firefox counts a socket that cannot connect as an error of the script.
    assert [e for user in users for e in user.errors if "ws://" not in e.message] == []
    assert {host for user in users for host in user.hosts} <= {"127.0.0.1", None}
