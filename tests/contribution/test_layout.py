# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Links between our pages, and imports between our folders."""

from pathlib import Path

import pytest

from vllm_build.release import ROOT

from .imports import imported_names
from .links import dead_links


def test_relative_links_and_anchors_resolve():
    folders = ["benchmarks", "demo", "docs", "examples"]
    pages = [
        *ROOT.glob("*.md"),
        *(p for f in folders for p in (ROOT / f).rglob("*.md")),
    ]
    assert ROOT / "docs/development.md" in pages
    assert [link for page in pages for link in dead_links(page, ROOT)] == []


def test_dead_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# On a `CPU`, too\n# Twice\n# Twice\n")
    good = ["other.md#on-a-cpu-too", "other.md#twice-1", "#here", "https://a.invalid/b"]
    bad = ["gone.md", "other.md#twice-2", "#code", ".."]
    rows = "".join(f"| [text]({target}) |\n" for target in good + bad)
    page = tmp_path / "page.md"
    page.write_text(f"# Here\n\n| A |\n| - |\n{rows}\n```\n# Code\n[a](b)\n```\n")
    assert dead_links(page, tmp_path) == [f"page.md: {target}" for target in bad]


@pytest.mark.parametrize("folder", ["benchmarks", "demo", "examples", "tools", "vllm"])
def test_only_tests_import_from_tests(folder):
    imports = [
        (str(path), name)
        for path in (file.relative_to(ROOT) for file in (ROOT / folder).rglob("*.py"))
        for name in imported_names((ROOT / path).read_text(), path)
    ]
    assert imports
    assert [found for found in imports if found[1].split(".")[0] == "tests"] == []


def test_relative_and_nested_imports_are_read():
    source = "import a.b\nfrom .. import c\ndef f():\n    from .d import e\n"
    assert list(imported_names(source, Path("x/y/z.py"))) == ["a.b", "x.c", "x.y.d.e"]


def test_only_the_selection_knows_both_sources_of_segments():
    folder = Path("vllm/entrypoints/speech_to_text/segments")
    package = ".".join(folder.parts)
    exceptions = {"_selection.py", "_released.py", "answers.py", "decoding.py"}
    faults = [
        f"{path}: {name}"
        for path in (file.relative_to(ROOT) for file in (ROOT / folder).rglob("*.py"))
        for name in imported_names((ROOT / path).read_text(), path)
        for source in {"passes", "live"} - set(path.parts)
        if name.startswith(f"{package}.{source}.") and path.name not in exceptions
    ]
    assert faults == []
