# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The exported series, on the pinned release, and the lint of the patches."""

import os
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import regex as re
from packaging.utils import canonicalize_name

from vllm_build import checkout, patch_lint, series
from vllm_build.checkout import CHECKOUT, RELEASE_TAG, git

from .imports import imported_names
from .links import dead_links
from .test_build import NOT_EXPORTED, clone_release

CPU_PATCH_FILES = re.compile(r"csrc/cpu/baseline/|vllm/.*/cpu_baseline")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """The release with the exported series on it."""
    folder = tmp_path_factory.mktemp("export")
    series.export(folder / "series")
    tree = clone_release(folder / "vllm")
    git("am", "-q", "--whitespace=error", *sorted(folder.glob("series/*")), cwd=tree)
    return tree


def changed(tree, *options):
    return git("diff", "--name-only", *options, cwd=tree).split()


@pytest.mark.slow_test
def test_the_cpu_patch_alone_is_left_out(tree):
    (local,) = {*checkout.patch_files()} - {*series.exported_patches()}
    assert "AVX2" in local.name
    log = git("log", "--patch", f"{RELEASE_TAG}..", cwd=tree)
    assert len(re.findall("^commit ", log, re.M)) == len(checkout.patch_files()) - 1
    assert not re.findall(r"^    (?:Adds|Export): .*", log, re.M)
    assert not re.findall(r".*(?:cpu_baseline|IS_BASELINE_BUILD|NO_ONEDNN).*", log)


@pytest.mark.slow_test
def test_the_series_and_the_cpu_patch_are_the_whole_work(tree, tmp_path):
    (local,) = {*checkout.patch_files()} - {*series.exported_patches()}
    git("clone", "-q", "--shared", tree, tmp_path)
    git("am", "-q", local, cwd=tmp_path)

    ours = {str(p) for p in checkout.our_files() if not NOT_EXPORTED.match(str(p))}
    expected = {name for name in ours if not CPU_PATCH_FILES.match(name)}
    expected |= {*changed(CHECKOUT, RELEASE_TAG)}
    names = git(
        "diff", "--name-only", git("rev-parse", RELEASE_TAG).strip(), cwd=tmp_path
    )
    assert set(names.split()) == expected
    for name in expected:
        assert (tmp_path / name).read_bytes() == (CHECKOUT / name).read_bytes(), name


def module_name(path):
    return str(path).removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@pytest.mark.slow_test
def test_a_commit_imports_nothing_that_comes_later_or_never(tree):
    absent = {module_name(p) for p in checkout.our_files() if p.suffix == ".py"}
    absent |= {"demo", "vllm_build"}
    faults = []
    for commit in git("rev-list", "--reverse", f"{RELEASE_TAG}..", cwd=tree).split():
        files = changed(tree, "--diff-filter=d", f"{commit}~", commit)
        absent -= {module_name(name) for name in files}
        prefixes = tuple(f"{module}." for module in absent)
        for file in (Path(name) for name in files if name.endswith(".py")):
            source = git("show", f"{commit}:{file}", cwd=tree)
            names = imported_names(source, file, top_level_only=True)
            faults += [f"{file}: {n}" for n in names if f"{n}.".startswith(prefixes)]
    assert not faults, "\n".join(faults)


@pytest.mark.slow_test
def test_upstreams_test_image_has_what_the_added_tests_import(tree):
    lock = (tree / "requirements/test/cpu.txt").read_text()
    locked = set(re.findall(r"^[\w-]+", lock, re.M))
    providers = packages_distributions()
    faults = set()
    for file in map(
        Path, changed(tree, "--diff-filter=A", RELEASE_TAG, "--", "tests/*.py")
    ):
        for name in imported_names(
            (tree / file).read_text(), file, top_level_only=True
        ):
            package = name.split(".")[0]
            if (tree / package).is_dir() or package in sys.stdlib_module_names:
                continue
            if not locked.intersection(map(canonicalize_name, providers[package])):
                faults.add(f"{file}: {package}")
    assert not faults, "\n".join(sorted(faults))


@pytest.mark.slow_test
def test_links_of_the_added_pages_resolve_in_vllms_tree(tree):
    added = changed(tree, "--diff-filter=A", RELEASE_TAG)
    pages = [tree / name for name in added if name.endswith(".md")]
    assert pages
    assert [link for page in pages for link in dead_links(page, tree)] == []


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
