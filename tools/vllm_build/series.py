# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns the checkout's commits into `patches/`, and the project into a series.

A patch holds one pull request's edits to upstream's files. Its trailers say what
else belongs to that pull request, and `docs/development.md` explains them.
"""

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


def owners() -> dict[Path, Path]:
    """The patch that adds each file of ours: the one with the longest glob for it."""
    claims = [
        (glob, patch)
        for patch in checkout.patch_files()
        for glob in _trailers(patch, _ADDS)
        if "#" not in glob
    ]
    ours = checkout.our_files()
    found: dict[Path, Path] = {}
    for glob, patch in sorted(claims, key=lambda claim: len(claim[0])):
        if not (matches := [path for path in ours if fnmatch(str(path), glob)]):
            raise SystemExit(f"No file of ours matches '{_ADDS}{glob}'.")
        found |= dict.fromkeys(matches, patch)
    return found


def _leave_out(later: Path, tree: Path) -> None:
    """Take a later patch's sections and edits out of our files in `tree`."""
    for line in _trailers(later, _ADDS):
        name, _, heading = line.partition("#")
        if heading and (page := tree / name).exists():
            sections = page.read_text().split("\n## ")
            kept = [text for text in sections if not text.startswith(f"{heading}\n")]
            if kept == sections:
                raise SystemExit(f"{name} has no section called {heading}.")
            page.write_text("\n## ".join(kept))
    for path in map(Path, _trailers(later, _EDITS)):
        if (tree / path).exists():
            git("apply", "--reverse", PATCHES / f"{path.name}.diff", cwd=tree)


def exported_patches() -> list[Path]:
    return [
        patch
        for patch in checkout.patch_files()
        if _NOT_EXPORTED not in _message_lines(patch)
    ]


def export(folder: Path) -> None:
    """Write one whole commit for each patch, for `git am` on vLLM's repository."""
    patches, owner_of = exported_patches(), owners()
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        git("clone", "-q", "--shared", "--branch", RELEASE_TAG, CHECKOUT, tree)
        for count, patch in enumerate(patches, 1):
            git(*checkout._APPLY, patch, cwd=tree)
            for path in (p for p in owner_of if owner_of[p] in patches[:count]):
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / path, tree / path)
            for later in patches[count:]:
                _leave_out(later, tree)
            git("add", "--all", "--force", cwd=tree)
            lines = git("log", "-1", "--format=%B", cwd=tree).splitlines()
            message = "\n".join(x for x in lines if not x.startswith((_ADDS, _EDITS)))
            git("commit", "-q", "--amend", "-m", message, cwd=tree)
        _replace_patches(folder, tree)
    shutil.copytree(PATCHES / _DESCRIPTIONS, folder / _DESCRIPTIONS, dirs_exist_ok=True)
