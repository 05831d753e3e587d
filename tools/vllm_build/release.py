# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pinned vLLM release: where its files are, and that they are the right ones."""

import hashlib
import os
import platform
import tempfile
import tomllib
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, PyPISimple

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "vllm-vibevoice"

_PIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["vllm-pin"]
VERSION: str = _PIN["version"]
SHA256: dict[str, str] = _PIN["sha256"]
EXTRA_REQUIREMENTS: list[str] = _PIN["extra-requirements"]


def _index() -> PyPISimple:
    return PyPISimple(os.getenv("PIP_INDEX_URL", PYPI_SIMPLE_ENDPOINT))


def published(version: str) -> dict[str, DistributionPackage]:
    """A release's files on the package index, keyed as the pin keys its hashes."""
    with _index() as index:
        packages = index.get_project_page("vllm").packages
    endings = {
        "source": ".tar.gz",
        "x86_64": "_x86_64.whl",
        "aarch64": "_aarch64.whl",
    }
    return {
        kind: package
        for package in packages
        for kind, ending in endings.items()
        if package.version == version and package.filename.endswith(ending)
    }


def _fetch(kind: str) -> Path:
    expected = SHA256[kind]
    folder = CACHE / "downloads" / expected
    if not folder.exists():
        package = published(VERSION)[kind]
        print(f"Downloading {package.filename}", flush=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            download = Path(scratch, expected, package.filename)
            with _index() as index:
                index.download_package(package, download, verify=False)
            _verify(download, expected)
            download.parent.rename(folder)
    (path,) = folder.iterdir()
    _verify(path, expected)
    return path


def _verify(path: Path, expected: str) -> None:
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if actual != expected:
        raise SystemExit(f"{path} has SHA-256 {actual}, but the pin says {expected}.")


def source_archive() -> Path:
    return _fetch("source")


def base_wheel() -> Path:
    """The official wheel, or the one the user names (for another CUDA, say)."""
    if location := os.getenv("VLLM_PRECOMPILED_WHEEL_LOCATION"):
        return Path(location).resolve()
    return _fetch(platform.machine())
