# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The slow steps of an install, run outside uv, which would hide their output."""

import subprocess
import sys
from importlib.metadata import version

from . import checkout, cpu_kernels, package, release


def prepare() -> None:
    """Download vLLM and compile its kernels into the cache, showing progress."""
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
