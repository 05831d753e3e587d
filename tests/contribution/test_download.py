# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which index and which file the build takes, against indexes on a loopback port."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vllm_build import indexes, release

WHEEL = f"vllm-{release.VERSION}-cp38-abi3-manylinux_2_28_x86_64.whl"
OTHER_WHEEL = WHEEL.replace("2_28", "2_39")
PINNED = b"The pinned wheel."
A, B = "http://127.0.0.1/a", "http://user:secret@127.0.0.1/b"
PYPI = indexes.PYPI_SIMPLE_ENDPOINT.rstrip("/")


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    """A user who has set up neither uv nor pip, and has downloaded nothing."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_")):
            monkeypatch.delenv(name)
    (tmp_path / "system/uv").mkdir(parents=True)
    (tmp_path / "system/uv/uv.toml").touch()
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(release, "CACHE", tmp_path / "cache")
    monkeypatch.setitem(release.SHA256, "x86_64", hashlib.sha256(PINNED).hexdigest())


@pytest.fixture
def make_index(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def make(name, files, hashes=True):
            if files:
                (folder := tmp_path / name / "vllm").mkdir(parents=True)
                links = []
                for file, data in files.items():
                    (folder / file).write_bytes(data)
                    digest = f"#sha256={hashlib.sha256(data).hexdigest()}" * hashes
                    links.append(f'<a href="{file}{digest}">{file}</a>')
                (folder / "index.html").write_text("".join(links))
            return f"http://user:secret@127.0.0.1:{server.server_port}/{name}"

        yield make
        server.shutdown()


@pytest.mark.parametrize(
    ("env", "files", "expected"),
    [
        ({}, {}, [PYPI]),
        ({"UV_DEFAULT_INDEX": B}, {}, [B]),
        ({"UV_INDEX_URL": A, "UV_EXTRA_INDEX_URL": B}, {}, [B, A]),
        ({"UV_INDEX": f"mirror={A}"}, {}, [A, PYPI]),
        ({}, {"uv.toml": f'[[index]]\nurl = "{B}"\ndefault = true'}, [B]),
        ({}, {"user/uv/uv.toml": f'[pip]\nindex-url = "{A}"'}, [A]),
        ({"UV_DEFAULT_INDEX": A}, {"system/uv/uv.toml": f'index-url = "{B}"'}, [A]),
        ({"PIP_INDEX_URL": B}, {}, [B]),
        ({"PIP_INDEX_URL": B, "UV_DEFAULT_INDEX": A}, {}, [A, B]),
        (
            {"PIP_CONFIG_FILE": "pip.conf"},
            {"pip.conf": f"[install]\nindex-url = {A}\nextra-index-url = {B}"},
            [A, B],
        ),
    ],
)
def test_indexes_follow_uvs_and_pips_settings(
    tmp_path, monkeypatch, env, files, expected
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert indexes.configured() == expected


@pytest.mark.parametrize("hashes", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_wheel_is_picked_by_its_hash(make_index, monkeypatch, capsys, order, hashes):
    files = [(WHEEL, PINNED), (OTHER_WHEEL, b"A later build.")][::order]
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index("a", dict(files), hashes))
    path = release._fetch("x86_64")
    assert (path.name, path.read_bytes()) == (WHEEL, PINNED)
    out, err = capsys.readouterr()
    assert f"Downloading {WHEEL}" in out and "100%" in err
    assert not (hashes and OTHER_WHEEL in out)


def test_indexes_that_lack_the_file_are_passed(make_index, monkeypatch, capsys):
    others = [make_index("empty", {}), make_index("rebuilt", {WHEEL: b"Rebuilt."})]
    monkeypatch.setenv("UV_INDEX", " ".join(others))
    monkeypatch.setenv("PIP_INDEX_URL", make_index("mirror", {WHEEL: PINNED}))
    assert release._fetch("x86_64").read_bytes() == PINNED
    output = capsys.readouterr().out
    assert "/empty: NoSuchProjectError" in output and "secret" not in output


def test_file_that_differs_from_its_listed_hash_is_refused(
    make_index, tmp_path, monkeypatch
):
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index("a", {WHEEL: PINNED}))
    (tmp_path / "a/vllm" / WHEEL).write_bytes(b"Changed on the way.")
    with pytest.raises(SystemExit, match="with the pinned SHA-256"):
        release._fetch("x86_64")
    assert not list((tmp_path / "cache/downloads").iterdir())
