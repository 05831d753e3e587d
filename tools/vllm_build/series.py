# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns the checkout's commits into `patches/`, and the project into a series.

A patch holds edits to upstream's files only. Its `Adds:` trailers are globs of
our files that belong to the same pull request, and the export joins the two.
A file that several patches claim belongs to the last of them.
A patch with the trailer `Export: no` serves this project alone, and is left out.
"""

import shutil
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from . import checkout
from .checkout import CHECKOUT, PATCHES, RELEASE_TAG, git
from .release import ROOT

_TRAILER = "Adds: "
_NOT_EXPORTED = "Export: no"
_FORMAT = ("format-patch", "--zero-commit", "--no-signature", "--no-numbered")


def _replace_patches(folder: Path, repository: Path) -> None:
    for old in folder.glob("*.patch"):
        old.unlink()
    git(*_FORMAT, "--abbrev=12", "-o", folder, RELEASE_TAG, cwd=repository)


def save_patches() -> None:
    """Write `patches/` from the commits on top of the release."""
    if not checkout.patches_are_applied():
        raise SystemExit("patches/ is newer than the checkout, and would be lost.")
    if edited := git("diff", "--name-only", "HEAD"):
        raise SystemExit(f"Commit these in {CHECKOUT} first:\n{edited}")
    _replace_patches(PATCHES, CHECKOUT)
    checkout.mark_saved()


def _message_lines(patch: Path) -> list[str]:
    return patch.read_text().split("\n---\n")[0].splitlines()


def _claimed(patch: Path) -> list[Path]:
    trailers = (line for line in _message_lines(patch) if line.startswith(_TRAILER))
    globs = [line.removeprefix(_TRAILER) for line in trailers]
    ours = checkout.our_files()
    for glob in globs:
        if not any(fnmatch(str(path), glob) for path in ours):
            raise SystemExit(f"No file of ours matches '{_TRAILER}{glob}'.")
    return [path for path in ours if any(fnmatch(str(path), g) for g in globs)]


def exported_patches() -> list[Path]:
    return [
        patch
        for patch in checkout.patch_files()
        if _NOT_EXPORTED not in _message_lines(patch)
    ]


def export(folder: Path) -> None:
    """Write one whole commit for each patch, for `git am` on vLLM's repository."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        git("clone", "-q", "--shared", "-b", RELEASE_TAG, CHECKOUT, tree)
        owners = {path: p for p in exported_patches() for path in _claimed(p)}
        for patch in exported_patches():
            git("am", "-q", "--keep-non-patch", patch, cwd=tree)
            lines = git("log", "-1", "--format=%B", cwd=tree).splitlines()
            trailers = [line for line in lines if line.startswith(_TRAILER)]
            for path in (path for path, owner in owners.items() if owner == patch):
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / path, tree / path)
            message = "\n".join(line for line in lines if line not in trailers)
            git("add", "-f", ".", cwd=tree)
            git("commit", "-q", "--amend", "-m", message, cwd=tree)
        _replace_patches(folder, tree)
