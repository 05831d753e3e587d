# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pin, the wheel, the source distribution, and the files that state versions."""

import email
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tarfile
from zipfile import ZipFile

import pytest
import regex as re
from packaging.requirements import Requirement

from vllm_build import backend, checkout, cpu_kernels, package, prepare, release, trial
from vllm_build.checkout import CHECKOUT, git
from vllm_build.release import ROOT


def clone_release(folder):
    git("clone", "-q", "--shared", "-b", checkout.RELEASE_TAG, CHECKOUT, folder)
    return folder


@pytest.mark.slow_test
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


@pytest.mark.slow_test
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


@pytest.mark.slow_test
def test_wheel_builds_from_the_source_distribution(tmp_path):
    name = backend.build_sdist(str(tmp_path))
    with tarfile.open(tmp_path / name) as archive:
        assert not [member for member in archive.getnames() if member.endswith(".pyc")]
        archive.extractall(tmp_path, filter="data")
    source = tmp_path / name.removesuffix(".tar.gz")
    code = "from vllm_build import backend; backend.build_wheel('..')"
    env = {**os.environ, "PYTHONPATH": str(source / "tools")}
    subprocess.run([sys.executable, "-c", code], cwd=source, env=env, check=True)

    (path,) = tmp_path.glob(f"{source.name}-*.whl")
    assert (source / "build/vllm").is_dir()
    patched = git("diff", "--name-only", checkout.RELEASE_TAG, "--", "vllm").split()
    added = [str(path) for path in checkout.our_files() if path.parts[0] == "vllm"]
    with ZipFile(path) as wheel:
        for file in patched + added:
            assert wheel.read(file) == (CHECKOUT / file).read_bytes(), file


@pytest.mark.parametrize("cpu", [True, False])
def test_source_distribution_builds_for_the_device_that_it_names(
    tmp_path, monkeypatch, cpu
):
    monkeypatch.delenv("VLLM_TARGET_DEVICE", raising=False)
    monkeypatch.setattr(release, "ROOT", tmp_path)
    (tmp_path / "PKG-INFO").write_text(f"Version: {package.version_for(cpu)}\n")
    assert package.targets_cpu() == cpu


@pytest.fixture
def compiled(tmp_path, monkeypatch, capsys):
    """Sets up an empty cache, and lists what was compiled since the last call."""
    # This compiler only writes the output's name into it.
    compiler = tmp_path / "cxx"
    compiler.write_text('#!/bin/sh\nfor last; do :; done\necho "$last" > "$last"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setattr(cpu_kernels, "CACHE", tmp_path / "cache")
    return lambda: re.findall(
        r"Compiled (\S+) \((\d+) of (\d+)", capsys.readouterr()[0]
    )


@pytest.mark.parametrize(
    ("driver", "device", "is_refused"),
    [("570.86.15", "", True), ("580.65.06", "", False), ("570.86.15", "cpu", False)],
)
def test_an_old_driver_is_refused_before_any_download(
    tmp_path, monkeypatch, driver, device, is_refused
):
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("VLLM_TARGET_DEVICE", device)
    monkeypatch.setattr(checkout, "assemble", lambda: sys.exit("Downloading"))
    message = f"{driver}.*CUDA 13.*580" if is_refused else "Downloading"
    with pytest.raises(SystemExit, match=message):
        prepare.prepare()


def test_first_install_reports_each_kernel(compiled, monkeypatch):
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr(checkout, "assemble", lambda: None)
    prepare.prepare()

    steps = compiled()
    assert steps
    assert sorted(int(n) for _, n, _ in steps) == [*range(1, int(steps[0][2]) + 1)]
    assert backend.get_requires_for_build_editable() == []


@pytest.mark.parametrize(
    ("edited", "sources"),
    [
        ("layernorm.cpp", ["layernorm.cpp"]),
        # Included by a header, and compiled for each instruction set.
        ("baseline/simd.hpp", ["baseline/gemm_kernel.cpp"] * 3),
        # Included by way of a generated header.
        ("baseline/attention.hpp", ["baseline/bindings.cpp", "cpu_attn.cpp"]),
        ("dnnl_kernels.cpp", []),
    ],
)
def test_an_edit_recompiles_only_what_includes_it(
    compiled, tmp_path, monkeypatch, edited, sources
):
    monkeypatch.setattr(cpu_kernels.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cpu_kernels, "CHECKOUT", tmp_path)
    for folder in ("csrc", "requirements"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    (installed := tmp_path / "vllm/_C_AVX2.abi3.so").parent.mkdir()
    installed.touch()
    cpu_kernels.update_checkout()
    compiled()
    before = installed.read_text()

    with installed.open() as mapped_by_a_server:
        with (tmp_path / "csrc/cpu" / edited).open("a") as file:
            file.write("// An edit.\n")
        cpu_kernels.update_checkout()
        assert mapped_by_a_server.read() == before
    assert sorted(name for name, _, _ in compiled()) == [f"cpu/{s}" for s in sources]
    assert (installed.read_text() != before) == bool(sources)


@pytest.fixture
def planned(tmp_path):
    """The commands that `make` would run in a fresh clone."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "tests").mkdir()
    env = {"PATH": os.environ["PATH"]}
    return lambda *arguments: subprocess.check_output(
        ["make", "--dry-run", *arguments], cwd=tmp_path, env=env, text=True
    )


def test_install_does_its_slow_steps_before_uv_hides_them(planned):
    commands = planned("install")
    assert commands.index("vllm_build prepare") < commands.index("--editable")
    assert commands.index("--editable") < commands.index("vllm_build refresh")


@pytest.mark.parametrize(
    ("arguments", "runs_slow_tests"),
    [(["test"], False), (["test", "TESTS=tests/demo"], True), (["test-all"], True)],
)
def test_only_a_plain_make_test_leaves_slow_tests_out(
    planned, arguments, runs_slow_tests
):
    assert ("not slow_test" not in planned(*arguments)) == runs_slow_tests


@pytest.mark.slow_test
def test_vllm_is_importable_from_the_project_root():
    code = "import vllm.envs, vllm; print(vllm.__version__)"
    version = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert version.startswith(f"{release.VERSION}+vibevoice")


def test_dockerfile_follows_the_pin():
    dockerfile = (ROOT / "docker/Dockerfile.vibevoice").read_text()
    assert f"FROM vllm/vllm-openai:v{release.VERSION}\n" in dockerfile
    assert set(release.EXTRA_REQUIREMENTS) <= set(dockerfile.replace("'", "").split())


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
