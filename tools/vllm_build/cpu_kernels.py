# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compiles vLLM's CPU kernels with g++ and torch's headers alone.

Upstream's CMake build wants gcc 12.3 and fetches oneDNN. This one builds the
baseline kernels, which every machine of the architecture runs.
"""

import hashlib
import itertools
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .checkout import CHECKOUT
from .release import CACHE


class _Target(NamedTuple):
    library: str
    flags: list[str]
    sources: list[str]


# The slowest to compile come first.
_SOURCES = """cpu_attn torch_bindings sgl-kernels/fla cpu_fused_moe utils
    spec_decode_utils cpu_isa mamba_cpu sampling_kernels fp8_quant activation
    layernorm mla_decode pos_encoding dynamic_4bit_int_moe_cpu block_table
    input_batch"""
_FLAGS = """-w -O2 -std=gnu++20 -fPIC -fopenmp -DNDEBUG -DPy_LIMITED_API=3
    -DTORCH_EXTENSION_NAME=_C -DVLLM_CPU_EXTENSION -DVLLM_CPU_NO_ONEDNN
    -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2"""
_TARGETS = {
    "x86_64": _Target("_C_AVX2.abi3.so", ["-mavx2", "-mf16c"], []),
    "aarch64": _Target(
        "_C.abi3.so",
        ["-march=armv8.2-a+dotprod+fp16"],
        ["shm", "activation_lut_bf16", "topk_topp_sampler"],
    ),
}


def torch_requirement() -> str:
    lines = (CHECKOUT / "requirements" / "cuda.txt").read_text().splitlines()
    return next(line.split()[0] for line in lines if line.startswith("torch=="))


def cache_path() -> Path:
    """Where the library is kept, by everything that goes into it."""
    target = _TARGETS[platform.machine()]
    recipe = (target, _SOURCES.split(), _FLAGS.split(), torch_requirement())
    digest = hashlib.sha256(repr((recipe, platform.libc_ver())).encode())
    for path in sorted((CHECKOUT / "csrc").rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return CACHE / "kernels" / digest.hexdigest() / target.library


def _compile(csrc: Path, library: Path) -> None:
    target = _TARGETS[platform.machine()]
    spec = find_spec("torch")
    assert spec is not None and spec.origin is not None
    torch = Path(spec.origin).parent
    includes = [
        csrc,
        csrc / "cpu",
        sysconfig.get_path("include"),
        torch / "include",
        torch / "include/torch/csrc/api/include",
    ]
    compiler = [os.getenv("CXX", "g++"), *_FLAGS.split(), *target.flags]

    names, done = _SOURCES.split() + target.sources, itertools.count(1)

    def compile_one(name: str) -> str:
        stem = csrc / "cpu" / name
        arguments = [*(f"-I{path}" for path in includes), "-c", f"{stem}.cpp"]
        subprocess.run([*compiler, *arguments, "-o", f"{stem}.o"], check=True)
        print(f"Compiled {name}.cpp ({next(done)} of {len(names)})", flush=True)
        return f"{stem}.o"

    generator = [sys.executable, "generate_cpu_attn_dispatch.py"]
    subprocess.run(generator, cwd=csrc / "cpu", check=True)
    jobs = int(os.getenv("MAX_JOBS") or len(os.sched_getaffinity(0)))
    print(
        f"Compiling the CPU kernels, {jobs} at a time. This takes minutes", flush=True
    )
    with ThreadPoolExecutor(jobs) as pool:
        objects = list(pool.map(compile_one, names))
    libraries = [f"-L{torch / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10"]
    link = [*compiler, "-shared", "-s", *objects, *libraries, "-o", str(library)]
    subprocess.run(link, check=True)


def build() -> Path:
    """Return the library, compiling it unless the cache has it."""
    path = cache_path()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            csrc = shutil.copytree(CHECKOUT / "csrc", Path(scratch, "csrc"))
            _compile(csrc, csrc / path.name)
            (csrc / path.name).rename(path)
    return path
