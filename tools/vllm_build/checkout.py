# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The working checkout: the release, one commit a patch, and our files linked in."""

import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from . import release
from .release import ROOT

CHECKOUT = ROOT / "build" / "vllm"
PATCHES = ROOT / "patches"
RELEASE_TAG = "release"

# Folders whose files keep their paths in vLLM's tree.
_OVERLAY = ("benchmarks", "csrc", "docker", "docs", "examples", "tests", "vllm")
# A patch that only adds files of ours is empty.
_APPLY = ("am", "-q", "--keep-non-patch", "--empty=keep")
# The commit that `patches/` was last applied as, or written from.
_SAVED_TAG = "saved"
# Files of the source release that are not in vLLM's repository.
_GENERATED = ("PKG-INFO", "setup.cfg", "vllm/_version.py")


def git(*args: str | Path, cwd: Path = CHECKOUT) -> str:
    """Run git, whatever the user's identity, hooks and signing settings are."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=build", "-c", "user.email=build@localhost"]
    command = ["git", *identity, "-c", "gc.auto=0"]
    command += ["-c", "advice.detachedHead=false", *map(str, args)]
    return subprocess.check_output(command, cwd=cwd, env=env, text=True)


def patch_files() -> list[Path]:
    return sorted(PATCHES.glob("*.patch"))


def our_files() -> list[Path]:
    """Our files that have a place in vLLM's tree, relative to either root."""
    paths = (path for folder in _OVERLAY for path in (ROOT / folder).rglob("*"))
    return sorted(
        path.relative_to(ROOT)
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts
    )


def unpack_release(target: Path) -> None:
    """Make `target` a git repository whose one commit is the pinned release."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source = release.source_archive()
    print(f"Unpacking {source.name}", flush=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        with tarfile.open(source) as archive:
            archive.extractall(scratch, filter="data")
        (tree,) = Path(scratch).iterdir()
        # It would hide the installed version, by which vLLM picks its platform.
        shutil.rmtree(tree / "vllm.egg-info")
        git("init", "-q", "-b", "main", cwd=tree)
        git("add", "-f", ".", *(f":!{name}" for name in _GENERATED), cwd=tree)
        git("commit", "-q", "-m", f"vLLM {release.VERSION}", cwd=tree)
        git("tag", RELEASE_TAG, cwd=tree)
        git("tag", _SAVED_TAG, cwd=tree)
        tree.rename(target)


def _stamp() -> Path:
    return CHECKOUT / ".git" / "patches.sha256"


def _patches_digest() -> str:
    content = b"".join(path.read_bytes() for path in patch_files())
    return hashlib.sha256(release.VERSION.encode() + content).hexdigest()


def patches_are_applied() -> bool:
    return _stamp().exists() and _stamp().read_text() == _patches_digest()


def mark_saved() -> None:
    git("tag", "-f", _SAVED_TAG)
    _stamp().write_text(_patches_digest())


def _apply_patches() -> None:
    if CHECKOUT.exists():
        if git("diff", "--name-only", _SAVED_TAG):
            raise SystemExit(
                f"patches/ has changed, and {CHECKOUT} holds edits that are not in "
                "it. Move them elsewhere, or delete that folder to drop them."
            )
        if git("log", "-1", "--format=%s", RELEASE_TAG).split()[1] != release.VERSION:
            shutil.rmtree(CHECKOUT)
    if not CHECKOUT.exists():
        unpack_release(CHECKOUT)

    git("reset", "-q", "--hard", RELEASE_TAG)
    git("tag", "-f", _SAVED_TAG)
    _stamp().unlink(missing_ok=True)
    if patch_files():
        try:
            git(*_APPLY, *patch_files())
        except subprocess.CalledProcessError:
            git("am", "--abort")
            raise SystemExit("A patch does not apply to the pinned release.") from None
    mark_saved()


def _link_our_files() -> None:
    ours = our_files()
    for name in git("ls-files", "--others", "-z").split("\0"):
        path = CHECKOUT / name
        if path.is_symlink() and not path.exists():
            path.unlink()
    for path in ours:
        link = CHECKOUT / path
        if link.is_symlink():
            continue
        if link.exists():
            raise SystemExit(f"vLLM already has {path}: change it with a patch.")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(ROOT / path, link.parent))
    ignored = "".join(f"/{path}\n" for path in (*_GENERATED, *ours))
    (CHECKOUT / ".git" / "info" / "exclude").write_text(ignored)


def assemble() -> None:
    """Bring the checkout up to date. Never drops an edit that was made in it."""
    if not patches_are_applied():
        _apply_patches()
    _link_our_files()
