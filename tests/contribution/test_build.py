# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pin, the wheel, the export, and the files that state versions."""

import email
import importlib.metadata
import subprocess
import sys
from zipfile import ZipFile

import pytest
import regex as re
from packaging.requirements import Requirement

from vllm_build import checkout, package, release, series, trial
from vllm_build.checkout import CHECKOUT, git
from vllm_build.release import ROOT

# What belongs to this repository, and has no place in vLLM's.
NOT_EXPORTED = re.compile(r"tests/(demo|contribution)/|docker/|docs/[^/]+$")


def clone_release(folder):
    git("clone", "-q", "--shared", "-b", checkout.RELEASE_TAG, CHECKOUT, folder)
    return folder


def test_exported_series_applies_to_the_release_and_is_the_whole_work(tmp_path):
    series.export(tmp_path / "series")
    patches = sorted((tmp_path / "series").iterdir())
    assert len(patches) == len(checkout.patch_files())
    tree = clone_release(tmp_path / "vllm")
    git("am", "-q", "--whitespace=error", *patches, cwd=tree)

    changed = git("diff", "--name-only", checkout.RELEASE_TAG, cwd=tree).split()
    ours = [str(p) for p in checkout.our_files() if not NOT_EXPORTED.match(str(p))]
    patched = git("diff", "--name-only", checkout.RELEASE_TAG).split()
    assert sorted(changed) == sorted(ours + patched)
    for name in changed:
        assert (tree / name).read_bytes() == (CHECKOUT / name).read_bytes()
    assert "Adds:" not in git("log", cwd=tree)


def test_trial_names_the_file_that_a_patch_does_not_fit(tmp_path):
    tree = clone_release(tmp_path)
    moved = "vllm/transformers_utils/chat_templates/registry.py"
    (tree / moved).write_text("# Rewritten.\n")
    git("commit", "-qam", "The next release", cwd=tree)
    (broken,) = trial.apply_what_applies(tree, checkout.patch_files())
    assert re.fullmatch(f".*VibeVoice-ASR.patch does not fit {moved}", broken)
    assert "VibeVoice" in (tree / "vllm/model_executor/models/registry.py").read_text()


def test_download_with_another_hash_is_refused(tmp_path, monkeypatch):
    folder = tmp_path / "downloads" / release.SHA256["source"]
    folder.mkdir(parents=True)
    (folder / "vllm.tar.gz").write_text("Not the release.")
    monkeypatch.setattr(release, "CACHE", tmp_path)
    with pytest.raises(SystemExit, match="but the pin says"):
        release.source_archive()


def test_gpu_wheel_is_the_official_one_with_our_work(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cuda")
    monkeypatch.setenv("CXX", "false")
    name = package.write_wheel(tmp_path, editable=False)
    assert name.startswith(f"vllm-{release.VERSION}+vibevoice-")

    def contents(path):
        with ZipFile(path) as wheel:
            members = [m for m in wheel.infolist() if m.filename.startswith("vllm/")]
            programs = {m.filename for m in members if m.external_attr >> 22 & 1}
            return {m.filename: m.CRC for m in members}, programs

    ours, our_programs = contents(tmp_path / name)
    official, programs = contents(release.base_wheel())
    assert our_programs >= programs
    assert ours.keys() >= official.keys()
    patched = git("diff", "--name-only", checkout.RELEASE_TAG, "--", "vllm").split()
    added = [str(path) for path in checkout.our_files() if path.parts[0] == "vllm"]
    changed = {name for name in ours if ours[name] != official.get(name)}
    assert changed == {*patched, *added, "vllm/_version.py"}

    with ZipFile(tmp_path / name) as wheel:
        path = next(n for n in wheel.namelist() if n.endswith("dist-info/METADATA"))
        required = email.message_from_bytes(wheel.read(path)).get_all("Requires-Dist")
    assert {"av", "soxr", *release.EXTRA_REQUIREMENTS} <= set(required)


def test_vllm_is_importable_from_the_project_root():
    code = "import vllm.envs, vllm; print(vllm.__version__)"
    version = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert version.startswith(f"{release.VERSION}+vibevoice")


def test_dockerfile_follows_the_pin():
    dockerfile = (ROOT / "docker/Dockerfile.vibevoice").read_text()
    assert f"FROM vllm/vllm-openai:v{release.VERSION}\n" in dockerfile
    assert set(release.EXTRA_REQUIREMENTS) <= set(dockerfile.split())


def test_documented_versions_are_within_the_pin():
    doc = (ROOT / "docs/deployment.md").read_text()
    tested = dict(re.findall(r"^\| (\w+) \| ([\d.]+) \|", doc, re.MULTILINE))
    assert tested.pop("vLLM") == release.VERSION
    metadata = importlib.metadata.metadata("vllm")
    assert Requirement(f"p{metadata['Requires-Python']}").specifier.contains(
        tested.pop("Python")
    )
    allowed = {
        r.name: r.specifier
        for r in map(Requirement, importlib.metadata.requires("vllm"))
    }
    assert tested.keys() == {"torch", "Transformers"}
    for name, version in tested.items():
        assert allowed[name.lower()].contains(version)
