# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pinned vLLM release: where its files are, and that they are the right ones."""

import hashlib
import os
import platform
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pypi_simple import (
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    tqdm_progress_factory,
)

from . import indexes

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "vllm-vibevoice"

_PIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["vllm-pin"]
VERSION: str = _PIN["version"]
SHA256: dict[str, str] = _PIN["sha256"]
EXTRA_REQUIREMENTS: list[str] = _PIN["extra-requirements"]

_ENDINGS = {"source": ".tar.gz", "x86_64": "_x86_64.whl", "aarch64": "_aarch64.whl"}
_TIMEOUT_S = 180


def _listings(version: str) -> Iterator[tuple[PyPISimple, list[DistributionPackage]]]:
    """Each index that answers, with its files of a release."""
    for url in indexes.configured():
        with PyPISimple(url) as index:
            try:
                page = index.get_project_page("vllm", timeout=_TIMEOUT_S)
            except (NoSuchProjectError, OSError) as error:
                # The URL, and so the error's text, may hold a password.
                parts = urlsplit(url)
                place = parts.netloc.rpartition("@")[2] + parts.path
                print(f"No vLLM at {place}: {type(error).__name__}", flush=True)
            else:
                yield index, [p for p in page.packages if p.version == version]


def _is_of_kind(package: DistributionPackage, kind: str) -> bool:
    name = package.filename
    return name.endswith(_ENDINGS[kind]) and (kind == "source" or "manylinux" in name)


def published(version: str) -> dict[str, DistributionPackage]:
    """A release's files on the package index, keyed as the pin keys its hashes."""
    for _, packages in _listings(version):
        files = {kind: p for p in packages for kind in _ENDINGS if _is_of_kind(p, kind)}
        if "source" in files:
            return files
    return {}


def _download(kind: str, folder: Path) -> None:
    """Put the file with the pinned hash in `folder`, whatever else an index lists."""
    expected = SHA256[kind]
    for index, packages in _listings(VERSION):
        pinned = [p for p in packages if p.digests.get("sha256") == expected]
        # An index need not list hashes. Then only the download can tell.
        unknown = [
            p for p in packages if "sha256" not in p.digests and _is_of_kind(p, kind)
        ]
        for package in pinned or unknown:
            path = folder / Path(package.filename).name
            print(f"Downloading {path.name}", flush=True)
            progress = tqdm_progress_factory(unit="B", unit_scale=True, mininterval=2)
            index.download_package(
                package, path, verify=False, progress=progress, timeout=_TIMEOUT_S
            )
            if _sha256(path) == expected:
                return
            print(f"{path.name} is not the pinned file", flush=True)
            path.unlink()
    raise SystemExit(
        f"No package index that uv or pip is set to use has vLLM {VERSION}'s {kind} "
        f"file with the pinned SHA-256, {expected}."
    )


def _fetch(kind: str) -> Path:
    expected = SHA256[kind]
    folder = CACHE / "downloads" / expected
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _download(kind, Path(scratch, expected))
            Path(scratch, expected).rename(folder)
    (path,) = folder.iterdir()
    if (actual := _sha256(path)) != expected:
        raise SystemExit(f"{path} has SHA-256 {actual}, but the pin says {expected}.")
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_archive() -> Path:
    return _fetch("source")


def base_wheel() -> Path:
    """The official wheel, or the one the user names (for another CUDA, say)."""
    if location := os.getenv("VLLM_PRECOMPILED_WHEEL_LOCATION"):
        return Path(location).resolve()
    return _fetch(platform.machine())
