# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The exported series, on the pinned release, and the lint of the patches."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

import pytest
import regex as re
from packaging.utils import canonicalize_name

from vllm_build import checkout, patch_lint, series
from vllm_build.checkout import CHECKOUT, RELEASE_TAG, git

from .imports import imported_names
from .links import dead_links
from .test_build import clone_release

MODEL = "[Model] Add VibeVoice-ASR"
LIBRARY = "[Frontend] Add timed transcripts of any length, for any speech model"
LOCAL_PATCHES = sorted({*checkout.patch_files()} - {*series.exported_patches()})


class Commit(NamedTuple):
    id: str
    subject: str
    # The number of added lines, for each file that the commit adds or changes.
    added: dict[str, int]

    def lines(self, prefix=""):
        return sum(n for name, n in self.added.items() if name.startswith(prefix))


def apply_export(folder):
    """A clean checkout of the release, with the exported series on it."""
    series.export(folder / "series")
    tree = clone_release(folder / "vllm")
    patches = sorted(folder.glob("series/*.patch"))
    # A stored SRT file ends with a blank line.
    am = ("-c", "core.whitespace=-blank-at-eof", "am", "--whitespace=error")
    git(*am, "-q", "--keep-non-patch", *patches, cwd=tree)
    return tree


def list_commits(tree):
    log = git("log", "--reverse", "--format=%H %s", f"{RELEASE_TAG}..", cwd=tree)
    commits = []
    for id, subject in (line.split(" ", 1) for line in log.splitlines()):
        stats = git("show", "--format=", "--numstat", "--diff-filter=d", id, cwd=tree)
        rows = map(str.split, stats.splitlines())
        # A binary file has "-" for its lines.
        lines = {name: int(n.replace("-", "0")) for n, _, name in rows}
        commits.append(Commit(id, subject, lines))
    return commits


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return apply_export(tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def commits(tree):
    return list_commits(tree)


def each_state(tree, commits):
    """Check out one commit after another, with the files that have changed so far."""
    files = set()
    try:
        for commit in commits:
            git("checkout", "-q", commit.id, cwd=tree)
            files |= commit.added.keys()
            yield commit, sorted(map(Path, files))
    finally:
        git("checkout", "-q", commits[-1].id, cwd=tree)


def test_the_series_opens_with_the_model_in_a_small_pull_request(commits):
    fix, model = commits[:2]
    assert "end token" in fix.subject and model.subject == MODEL
    assert model.lines("vllm/") <= 1500 and model.lines() <= 2500


def test_the_models_pull_request_names_nothing_that_comes_later(tree, commits):
    added = re.findall(r"(?m)^\+.*", git("show", commits[1].id, cwd=tree))
    texts = [git("log", "-1", "--format=%B", commits[1].id, cwd=tree), *added]
    texts += (tree.parent / "series/descriptions/model.md").read_text().splitlines()
    later = re.compile(
        r"benchmarks|Triton|[Dd]raft|subtitle|\bjobs?\b|vllm transcribe|RFC|realtime"
        r"|Streaming(?![DT])|segments[./]\w+[./]|audio_limits|\btile"
    )
    assert [text for text in texts if later.search(text)] == []


def test_only_one_small_diff_changes_a_file_of_ours():
    (diff,) = checkout.PATCHES.rglob("*.diff")
    assert len(re.findall(r"(?m)^[-+](?![-+])", diff.read_text())) <= 10


def test_each_pull_request_is_small_and_has_its_tests_and_docs(commits):
    for commit in commits:
        sizes = Counter()
        for name, lines in commit.added.items():
            # The library is reviewed a layer at a time.
            layer = re.search(r"/segments/(\w+)/", name)
            is_split = layer and commit.subject == LIBRARY
            sizes[layer[1] if is_split else ""] += lines * name.startswith("vllm/")
        assert max(sizes.values()) <= 2500, commit.subject
        assert commit.lines("tests/"), commit.subject
        if not commit.subject.startswith(("[Bugfix]", "[CI]")):
            assert any(name.endswith(".md") for name in commit.added), commit.subject


def test_the_descriptions_are_exported(tree):
    texts = (tree.parent / "series/descriptions").iterdir()
    assert {path.name for path in texts} == {"model.md", "rfc.md"}


def test_what_serves_this_project_alone_is_left_out(tree):
    assert checkout.patch_files()[-len(LOCAL_PATCHES) :] == LOCAL_PATCHES
    log = git("log", "--patch", f"{RELEASE_TAG}..", cwd=tree)
    assert not re.findall(r"^    (?:Adds|Edits|Export): .*", log, re.M)
    words = "cpu_baseline|IS_BASELINE_BUILD|NO_ONEDNN|convnext_"
    assert not re.findall(rf"^\+.*(?:{words}).*", log, re.M)
    benchmarks = (tree / "benchmarks/vibevoice_asr").glob("*.py")
    assert [path.name for path in benchmarks] == ["throughput.py"]


def test_the_series_and_the_local_patches_are_the_whole_work(tree, tmp_path):
    git("clone", "-q", "--shared", tree, tmp_path)
    git(*checkout._APPLY, *LOCAL_PATCHES, cwd=tmp_path)
    owners = series.owners()
    for path in checkout.our_files():
        assert path in owners or path.parts[0] not in ("vllm", "csrc"), path
        if owners.get(path) in LOCAL_PATCHES:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / path, tmp_path / path)

    patched = git("diff", "--name-only", RELEASE_TAG).split()
    for name in [*owners, *patched]:
        assert (tmp_path / name).read_bytes() == (CHECKOUT / name).read_bytes(), name


def module_name(path):
    return str(path).removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def is_missing(name, tree, ours):
    """Whether a dotted name is of this project, and is not in `tree`."""
    module, _, member = name.rpartition(".")
    if name.split(".")[0] in ("demo", "vllm_build"):
        return True
    if name in ours:
        return not (tree / ours[name]).exists()
    if module not in ours:
        return False
    if not (path := tree / ours[module]).exists():
        return True
    return member != "*" and not re.search(rf"\b{member}\b|import \*", path.read_text())


def test_a_commit_imports_nothing_that_comes_later_or_never(tree, commits):
    patched = map(Path, git("diff", "--name-only", RELEASE_TAG).split())
    files = [*checkout.our_files(), *patched]
    ours = {module_name(path): path for path in files if path.suffix == ".py"}
    faults = [
        f"{commit.subject}: {file}: {name}"
        for commit, _ in each_state(tree, commits)
        for file in map(Path, commit.added)
        if file.suffix == ".py"
        for name in imported_names((tree / file).read_text(), file)
        if is_missing(name, tree, ours)
    ]
    assert not faults, "\n".join(faults)


def test_each_commit_passes_ruff_and_has_no_dead_link(tree, commits):
    ruff, ours = Path(sys.executable).with_name("ruff"), checkout.our_files()
    faults = []
    for commit, files in each_state(tree, commits):
        pages = [tree / file for file in files if file.suffix == ".md" and file in ours]
        faults += [f"{commit.subject}: {x}" for p in pages for x in dead_links(p, tree)]
        sources = [name for name in commit.added if name.endswith(".py")]
        for check in (["check", "--output-format=concise"], ["format", "--check"]):
            command = [ruff, *check, "-q", *sources]
            result = subprocess.run(command, cwd=tree, capture_output=True, text=True)
            if result.returncode:
                faults.append(f"{commit.subject}: {result.stdout}{result.stderr}")
    assert not faults, "\n".join(faults)


def test_upstreams_test_image_has_what_the_added_tests_import(tree, commits):
    providers, ours = packages_distributions(), checkout.our_files()
    faults = set()
    for commit, _ in each_state(tree, commits):
        lock = (tree / "requirements/test/cpu.txt").read_text()
        locked = set(re.findall(r"^[\w-]+", lock, re.M))
        for file in (p for p in map(Path, commit.added) if p in ours):
            if file.parts[0] != "tests" or file.suffix != ".py":
                continue
            for name in imported_names((tree / file).read_text(), file):
                package = name.split(".")[0]
                if (tree / package).is_dir() or package in sys.stdlib_module_names:
                    continue
                if not locked.intersection(map(canonicalize_name, providers[package])):
                    faults.add(f"{file}: {package}")
    assert not faults, "\n".join(sorted(faults))


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("ruff-check", "print(undefined)"),
        ("ruff-format", "x=1"),
        ("typos", "# " + "het"[::-1]),
        ("mypy", "int().missing"),
    ],
)
def test_lint_reports_an_added_line_and_not_upstreams(
    tmp_path, monkeypatch, check, fault
):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (file := tmp_path / "vllm/module.py").parent.mkdir()
    # Without it, mypy would take the installed vLLM for the package, and read it all.
    file.with_name("__init__.py").touch()
    file.write_text(f"{fault}\ny = 2\n")
    git("init", "-q", cwd=tmp_path)
    git("add", ".", cwd=tmp_path)
    git("commit", "-qm", "The release", cwd=tmp_path)
    git("tag", RELEASE_TAG, cwd=tmp_path)

    file.write_text(f"{fault}\ny = 2\nz = 3\n")
    assert patch_lint.lint_patches([check], tmp_path) == []
    file.write_text(f"{fault}\ny = 2\nz = 3\n{fault}\n")
    (finding,) = patch_lint.lint_patches([check], tmp_path)
    assert finding.startswith("vllm/module.py:4: ")
