# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs upstream's checks on the patched files, and reports the lines we added."""

import json
import subprocess
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from .checkout import CHECKOUT, RELEASE_TAG, git

# A patch causes these on one of upstream's lines, by removing a name's last use.
_UNUSED = ("F401", "F841")


class Finding(NamedTuple):
    file: str
    # Counted from 1. Empty where a finding is ours wherever it stands.
    lines: range
    message: str


def added_lines(tree: Path) -> dict[str, set[int]]:
    """For each changed file, the numbers of the lines that the release lacks."""
    added: dict[str, set[int]] = {}
    names = git("diff", "--name-only", "--diff-filter=d", RELEASE_TAG, cwd=tree)
    for name in names.splitlines():
        diff = git("diff", "-U0", RELEASE_TAG, "--", name, cwd=tree)
        added[name] = set()
        for line in diff.split("\n"):
            if line.startswith("@@ "):
                start, _, count = line.split()[2].partition(",")
                added[name].update(range(int(start), int(start) + int(count or 1)))
    return added


def _output(tree: Path, *command: str, stdin: str = "", found: int = 1) -> str:
    """What a tool prints. `found` is its exit status when it has findings."""
    result = subprocess.run(
        command, cwd=tree, input=stdin, capture_output=True, text=True
    )
    if result.returncode not in (0, found):
        raise SystemExit(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _python(files: list[str]) -> list[str]:
    return [name for name in files if name.endswith(".py")]


def _ruff_check(tree: Path, files: list[str]) -> Iterator[Finding]:
    if files := _python(files):
        output = _output(tree, "ruff", "check", "--output-format=json", *files)
        for found in json.loads(output):
            name = str(Path(found["filename"]).relative_to(tree.resolve()))
            first, last = found["location"]["row"], found["end_location"]["row"]
            stop = first if found["code"] in _UNUSED else last + 1
            message = f"{found['code']} {found['message']}"
            yield Finding(name, range(first, stop), message)


def _ruff_format(tree: Path, files: list[str]) -> Iterator[Finding]:
    for name in _python(files):
        text = (tree / name).read_text()
        command = ["ruff", "format", "--stdin-filename", name]
        formatted = _output(tree, *command, stdin=text, found=0)
        if formatted == text:
            continue
        matcher = SequenceMatcher(None, text.split("\n"), formatted.split("\n"), False)
        for change, start, stop, _, _ in matcher.get_opcodes():
            if change != "equal":
                # A missing line is the fault of the lines on either side of it.
                gap = start == stop
                lines = range(start + 1 - gap, stop + 1 + gap)
                yield Finding(name, lines, "ruff format would change this")


def _typos(tree: Path, files: list[str]) -> Iterator[Finding]:
    output = _output(tree, "typos", "--force-exclude", "--format=json", *files, found=2)
    for found in map(json.loads, output.splitlines()):
        if line := found.get("line_num"):
            message = f"`{found['typo']}` is misspelt"
            yield Finding(found["path"], range(line, line + 1), message)


def _mypy(tree: Path, files: list[str]) -> Iterator[Finding]:
    if files := [name for name in _python(files) if name.startswith("vllm/")]:
        # The flags that our own files are checked with, so that one cache serves both.
        flags = ["--disallow-untyped-defs", "--explicit-package-bases"]
        output = _output(tree, "mypy", "--output=json", *flags, *files)
        for found in map(json.loads, filter(None, output.splitlines())):
            if found["severity"] == "error":
                line = found["line"]
                yield Finding(found["file"], range(line, line + 1), found["message"])


CHECKS: dict[str, Callable[[Path, list[str]], Iterator[Finding]]] = {
    "ruff-check": _ruff_check,
    "ruff-format": _ruff_format,
    "typos": _typos,
    "mypy": _mypy,
}


def lint_patches(checks: list[str], tree: Path = CHECKOUT) -> list[str]:
    """Check the lines that the patches add to upstream's files."""
    added = added_lines(tree)
    return [
        f"{file}:{lines.start}: {message}"
        for check in checks
        for file, lines, message in CHECKS[check](tree, list(added))
        if not lines or added.get(file, set()).intersection(lines)
    ]
