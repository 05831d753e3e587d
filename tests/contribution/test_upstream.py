# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Upstream's own tests, on our model and on the files that we patch."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.vibevoice_asr.harness import streaming
from benchmarks.vibevoice_asr.harness.checkpoints import random_model
from vllm_build import checkout
from vllm_build.checkout import CHECKOUT, git

from ..models.vibevoice_asr.fixtures import add_to_hub
from ..models.vibevoice_asr.server import CPU_ENV

ARCHITECTURES = [
    "VibeVoiceForASRTraining",
    "VibeVoiceAsrForConditionalGeneration",
    "VibeVoiceForASRStreamingTraining",
]
STREAMING = "microsoft/VibeVoice-ASR-Streaming-1.5B"
PROCESSING = "tests/models/multimodal/processing"
COVERAGE = tomllib.loads(Path(__file__).with_name("upstream_tests.toml").read_text())


def run_pytest(arguments, folder, env):
    """Each case's outcome. Upstream's fixtures need a process of their own."""
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *arguments]
    subprocess.run(command, cwd=CHECKOUT, env={**os.environ, **env}, check=True)
    return [
        (case.get("classname"), case.get("name"), case.find("skipped") is None)
        for case in ElementTree.parse(report).iter("testcase")
    ]


@pytest.mark.slow_test
def test_generic_model_tests_run_on_our_model(hub, tmp_path):
    tokenizer = streaming.small_tokenizer()
    folder = streaming.save(random_model(tokenizer), tokenizer, tmp_path / "streaming")
    add_to_hub(hub["HF_HUB_CACHE"], STREAMING, folder)
    cases = ["tests/models/test_registry.py::test_hf_registry_coverage"]
    for name in ARCHITECTURES:
        cases += [
            f"tests/models/test_registry.py::test_registry_imports[{name}]",
            f"tests/models/test_initialization.py::test_can_initialize_large_subset[{name}]",
        ]
    for model in ("microsoft/VibeVoice-ASR", STREAMING):
        cases.append(
            f"{PROCESSING}/test_tensor_schema.py::test_model_tensor_schema[{model}]"
        )
        cases += [
            f"{PROCESSING}/test_common.py::test_processing_correctness[1.0-32-{rate}-{model}]"
            for rate in (0.3, 0.5, 1.0)
        ]
    env = {**hub, **CPU_ENV}
    ran = [name for _, name, ran in run_pytest(cases, tmp_path, env) if ran]
    assert sorted(ran) == sorted(case.split("::")[1] for case in cases)


@pytest.mark.slow_test
def test_generic_helpers_pass_on_the_hf_layout(hub):
    """Upstream leaves its id out, as the example of the Transformers back end."""
    package = PROCESSING.replace("/", ".")
    code = f"""
from {package}.test_common import _test_processing_correctness
from {package}.test_tensor_schema import test_model_tensor_schema
_test_processing_correctness("{ARCHITECTURES[1]}", 0.5, 32, 1.0)
test_model_tensor_schema("microsoft/VibeVoice-ASR-HF")
print("both ran")
"""
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=CHECKOUT, env={**os.environ, **hub}, text=True
    )
    assert output.rstrip().endswith("both ran")


def test_every_patched_module_has_its_upstream_tests_listed():
    patched = git("diff", "--name-only", checkout.RELEASE_TAG, "--", "vllm").split()
    listed = {name for group in COVERAGE["group"] for name in group["patched"]}
    assert listed == set(patched)


@pytest.mark.slow_test
def test_upstreams_tests_of_the_patched_modules(tmp_path):
    files = [name for group in COVERAGE["group"] for name in group["tests"]]
    left_out = (group["except"] for group in COVERAGE["group"] if "except" in group)
    skipped = ["-k", f"not ({' or '.join(left_out)})"]
    results = run_pytest([*files, *skipped], tmp_path, {"HF_HUB_OFFLINE": "1"})
    ran = {module for module, _, ran in results if ran}
    for name in files:
        module = name.split(".py")[0].replace("/", ".")
        assert any(other.startswith(module) for other in ran), name
