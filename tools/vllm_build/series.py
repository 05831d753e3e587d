# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns the checkout's commits into `patches/`, and the project into a series.

A patch holds one pull request's edits to upstream's files. Its trailers say what
else belongs to that pull request, and `docs/development.md` explains them.
"""

import os
import shutil
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from . import checkout
from .checkout import CHECKOUT, PATCHES, RELEASE_TAG, git
from .release import ROOT

_ADDS, _EDITS = "Adds: ", "Edits: "
_NOT_EXPORTED = "Export: no"
_FORMAT = ("format-patch", "--zero-commit", "--no-signature", "--no-numbered")
_DESCRIPTIONS = "descriptions"


def _replace_patches(folder: Path, repository: Path) -> None:
    for old in folder.glob("*.patch"):
        old.unlink()
    # `--always` keeps a patch that only adds files of ours.
    git(*_FORMAT, "--always", "--abbrev=12", "-o", folder, RELEASE_TAG, cwd=repository)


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


def _trailers(patch: Path, key: str) -> list[str]:
    lines = _message_lines(patch)
    return [line.removeprefix(key) for line in lines if line.startswith(key)]


def _owners() -> dict[Path, Path]:
    """The patch that adds each file of ours: the last one that claims it."""
    ours = checkout.our_files()
    owners: dict[Path, Path] = {}
    for patch in checkout.patch_files():
        for glob in (line for line in _trailers(patch, _ADDS) if "#" not in line):
            if not (matches := [path for path in ours if fnmatch(str(path), glob)]):
                raise SystemExit(f"No file of ours matches '{_ADDS}{glob}'.")
            owners |= dict.fromkeys(matches, patch)
    return owners


def _undo(patch: Path, tree: Path) -> None:
    """Take a patch's sections and edits out of the files that earlier ones add."""
    for line in _trailers(patch, _ADDS):
        name, _, heading = line.partition("#")
        if heading:
            sections = (tree / name).read_text().split("\n## ")
            kept = [text for text in sections if not text.startswith(f"{heading}\n")]
            if kept == sections:
                raise SystemExit(f"{name} has no section called {heading}.")
            (tree / name).write_text("\n## ".join(kept))
    for name in _trailers(patch, _EDITS):
        git("apply", "--reverse", "--recount", PATCHES / "edits" / name, cwd=tree)


def _our_trees(tree: Path) -> dict[Path, str]:
    """For each patch, a git tree of our files as they are after it.

    The repository has the last state, so this works back from there.
    """
    owners, trees = _owners(), {}
    for path in owners:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, tree / path)
    for patch in reversed(checkout.patch_files()):
        git("add", "--all", "--force", cwd=tree)
        trees[patch] = git("write-tree", cwd=tree).strip()
        _undo(patch, tree)
        for path in (path for path, owner in owners.items() if owner == patch):
            (tree / path).unlink()
    return trees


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
        git("clone", "-q", "--shared", "--no-checkout", CHECKOUT, tree)
        trees = _our_trees(tree)
        git("checkout", "-q", "--force", RELEASE_TAG, cwd=tree)
        before = git("hash-object", "-t", "tree", os.devnull, cwd=tree).strip()
        for patch in exported_patches():
            git(*checkout._APPLY, patch, cwd=tree)
            # Moves our files from their last state to the next, and leaves the rest.
            git("read-tree", "-m", "-u", before, trees[patch], cwd=tree)
            before = trees[patch]
            lines = git("log", "-1", "--format=%B", cwd=tree).splitlines()
            message = "\n".join(x for x in lines if not x.startswith((_ADDS, _EDITS)))
            git("commit", "-q", "--amend", "-m", message, cwd=tree)
        _replace_patches(folder, tree)
    shutil.copytree(PATCHES / _DESCRIPTIONS, folder / _DESCRIPTIONS, dirs_exist_ok=True)
