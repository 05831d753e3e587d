# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Links between our pages, and imports between our folders."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import regex as re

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


LIBRARY = Path("vllm/entrypoints/speech_to_text/segments")
# A row imports only from the rows above it, and not from its neighbours.
LAYERS = [
    ["transcript"],
    ["options"],
    ["audio", "formats", "edits"],
    ["speakers", "saved"],
    ["decoding", "names"],
    ["passes", "live"],
    ["adapters"],
    ["pipeline"],
    ["offline", "server"],
]


def library_imports():
    """For each of the library's modules, those of the library that it imports."""
    paths = [file.relative_to(ROOT) for file in (ROOT / LIBRARY).rglob("*.py")]
    modules = {
        ".".join(path.with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
    return {
        module: {
            name if name in modules else name.rpartition(".")[0]
            for name in imported_names((ROOT / path).read_text(), path)
        }
        & modules.keys()
        for module, path in modules.items()
    }


def test_imports_go_one_way_through_the_layers():
    row = {name: number for number, names in enumerate(LAYERS) for name in names}
    depth = len(LIBRARY.parts)
    edges = [
        (module, module.split(".")[depth], other.split(".")[depth])
        for module, imported in library_imports().items()
        for other in imported
    ]
    assert {layer for _, *pair in edges for layer in pair} == row.keys()
    assert [(m, b) for m, a, b in edges if a != b and row[b] >= row[a]] == []


def test_the_library_has_no_circle_of_imports():
    imports = library_imports()
    assert set(TopologicalSorter(imports).static_order()) == imports.keys()


def test_no_model_imports_the_library():
    paths = [f.relative_to(ROOT) for f in ROOT.glob("vllm/model_executor/**/*.py")]
    names = [n for p in paths for n in imported_names((ROOT / p).read_text(), p)]
    assert [name for name in names if name.startswith("vllm.entrypoints.")] == []


def test_one_class_name_means_one_thing():
    sources = (path.read_text() for path in (ROOT / "vllm").rglob("*.py"))
    names = Counter(n for s in sources for n in re.findall(r"(?m)^class ([A-Z]\w*)", s))
    assert [name for name, count in names.items() if count > 1] == []
