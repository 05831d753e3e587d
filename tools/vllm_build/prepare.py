# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The slow steps of an install, run outside uv, which would hide their output."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version

from . import checkout, cpu_kernels, package, release

# The official wheel and its torch are built for CUDA 13.
_OLDEST_DRIVER = 580


def _check_driver() -> None:
    smi = shutil.which("nvidia-smi")
    if not smi or package.targets_cpu() or os.getenv("VLLM_PRECOMPILED_WHEEL_LOCATION"):
        return
    query = [smi, "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, capture_output=True, text=True).stdout.split("\n")[0]
    major = driver.split(".")[0]
    if major.isdigit() and int(major) < _OLDEST_DRIVER:
        raise SystemExit(
            f"The NVIDIA driver is {driver}, but vLLM {release.VERSION} is built for "
            f"CUDA 13, which needs {_OLDEST_DRIVER} or later. Update the driver, or "
            "set VLLM_TARGET_DEVICE=cpu to run without the GPU."
        )


def prepare() -> None:
    """Download vLLM and compile its kernels into the cache, showing progress."""
    _check_driver()
    checkout.assemble()
    release.base_wheel()
    if package.targets_cpu() and not cpu_kernels.cache_path().exists():
        print("Installing torch, whose headers the CPU kernels need", flush=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode"]
        torch = cpu_kernels.torch_requirement()
        subprocess.run([*install, "--python", sys.executable, torch], check=True)
        cpu_kernels.build()


def refresh() -> None:
    """Bring an editable install up to date with the patches and our files."""
    checkout.assemble()
    if version("vllm") == package.version_for(cpu=True):
        cpu_kernels.update_checkout()
