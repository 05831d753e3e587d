# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compiles vLLM's CPU kernels, and ours, with g++ and torch's headers alone.

Upstream's CMake build wants gcc 12.3 and fetches oneDNN. This one builds the
baseline kernels, which every machine of the architecture runs, and every `.cpp`
file of ours under `csrc/cpu/`. On x86, one whose name ends in `_kernel.cpp` is
compiled once for each instruction set, which `VLLM_CPU_ISA` names.
"""

import filecmp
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

from .checkout import CHECKOUT, our_files
from .release import CACHE


class _Target(NamedTuple):
    library: str
    flags: list[str]
    sources: list[str]
    # The further flags of each instruction set, oldest first.
    isas: dict[str, list[str]]


class _Unit(NamedTuple):
    """One run of the compiler."""

    # Relative to `csrc/`.
    source: Path
    flags: list[str]


# The slowest to compile come first.
_SOURCES = """cpu_attn torch_bindings sgl-kernels/fla cpu_fused_moe utils
    spec_decode_utils cpu_isa mamba_cpu sampling_kernels fp8_quant activation
    layernorm mla_decode pos_encoding dynamic_4bit_int_moe_cpu block_table
    input_batch"""
_FLAGS = """-w -O2 -std=gnu++20 -fPIC -fopenmp -DNDEBUG -DPy_LIMITED_API=3
    -DTORCH_EXTENSION_NAME=_C -DVLLM_CPU_EXTENSION -DVLLM_CPU_NO_ONEDNN
    -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2"""
_AVX512 = ["-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_TARGETS = {
    "x86_64": _Target(
        "_C_AVX2.abi3.so",
        ["-mavx2", "-mf16c"],
        ["topk_topp_exact"],
        {
            "avx2": ["-mfma"],
            "avx512": _AVX512,
            "avx512_bf16": [*_AVX512, "-mavx512bf16"],
        },
    ),
    "aarch64": _Target(
        "_C.abi3.so",
        ["-march=armv8.2-a+dotprod+fp16", "-DAT_BUILD_ARM_VEC256_WITH_SLEEF"],
        ["shm", "activation_lut_bf16", "topk_topp_sampler"],
        {},
    ),
}
_GENERATOR = "generate_cpu_attn_dispatch.py"
_GENERATED = "cpu_attn_dispatch_generated.h"


def torch_requirement() -> str:
    lines = (CHECKOUT / "requirements" / "cuda.txt").read_text().splitlines()
    return next(line.split()[0] for line in lines if line.startswith("torch=="))


def _units() -> list[_Unit]:
    """In the order to link them: of two copies of an inline function the linker
    keeps the first, which must be the one that every machine runs."""
    target = _TARGETS[platform.machine()]
    flags = [*_FLAGS.split(), *target.flags]
    names = _SOURCES.split() + target.sources
    units = [_Unit(Path("cpu", f"{name}.cpp"), flags) for name in names]

    ours = [
        path.relative_to("csrc")
        for path in our_files()
        if path.is_relative_to("csrc/cpu") and path.suffix == ".cpp"
    ]
    kernels = [path for path in ours if target.isas and path.match("*_kernel.cpp")]
    flags = [*flags, "-O3", *(["-DVLLM_CPU_MULTI_ISA"] if target.isas else [])]
    units += [_Unit(path, flags) for path in ours if path not in kernels]
    for isa, isa_flags in target.isas.items():
        isa_flags = [*flags, *isa_flags, f"-DVLLM_CPU_ISA={isa}"]
        units += [_Unit(path, isa_flags) for path in kernels]
    return units


def _inputs(csrc: Path, source: Path) -> list[Path]:
    """A source, and all of `csrc/` that it may include, whatever is defined."""
    found = [csrc / source]
    for path in found:
        for line in path.read_text(encoding="utf-8").splitlines():
            directive, *quoted = line.split('"')
            if not quoted or "".join(directive.split()) != "#include":
                continue
            # The generator's text stands for its output, and has the same includes.
            name = quoted[0].replace(_GENERATED, _GENERATOR)
            for folder in (path.parent, csrc, csrc / "cpu"):
                header = Path(os.path.normpath(folder / name))
                if header.is_file() and header not in found:
                    found.append(header)
    return found


def _object_path(csrc: Path, unit: _Unit) -> Path:
    """Where an object is kept, by everything that goes into it."""
    recipe = (unit.flags, torch_requirement(), platform.machine(), platform.libc_ver())
    digest = hashlib.sha256(repr(recipe).encode())
    for path in _inputs(csrc, unit.source):
        digest.update(path.read_bytes())
    return CACHE / "objects" / f"{unit.source.stem}-{digest.hexdigest()}.o"


def _library_path(objects: list[Path]) -> Path:
    digest = hashlib.sha256(" ".join(path.name for path in objects).encode())
    return CACHE / "kernels" / digest.hexdigest() / _TARGETS[platform.machine()].library


def cache_path() -> Path:
    """Where the library of the checkout's sources is kept."""
    return _library_path([_object_path(CHECKOUT / "csrc", unit) for unit in _units()])


def _torch_folder() -> Path:
    spec = find_spec("torch")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _run_compiler(arguments: list[str | Path], output: Path) -> None:
    """Write `output` whole or not at all, as other builds may share the cache."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        partial = Path(scratch, output.name)
        subprocess.run([os.getenv("CXX", "g++"), *arguments, "-o", partial], check=True)
        partial.rename(output)


def _compile(csrc: Path, units: dict[Path, _Unit]) -> None:
    torch = _torch_folder()
    includes = [
        csrc,
        csrc / "cpu",
        sysconfig.get_path("include"),
        torch / "include",
        torch / "include/torch/csrc/api/include",
    ]
    done = itertools.count(1)

    def compile_one(output: Path, unit: _Unit) -> None:
        options = [*unit.flags, *(f"-I{path}" for path in includes)]
        _run_compiler([*options, "-c", csrc / unit.source], output)
        print(f"Compiled {unit.source} ({next(done)} of {len(units)})", flush=True)

    subprocess.run([sys.executable, _GENERATOR], cwd=csrc / "cpu", check=True)
    jobs = int(os.getenv("MAX_JOBS") or len(os.sched_getaffinity(0)))
    print(
        f"Compiling the CPU kernels, {jobs} at a time. It may take minutes", flush=True
    )
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(compile_one, units, units.values()))


def build() -> Path:
    """Return the library, compiling the objects that the cache lacks."""
    if (library := cache_path()).exists():
        return library
    with tempfile.TemporaryDirectory() as scratch:
        # In a copy, an edit cannot come between a file's hash and its compiler.
        csrc = shutil.copytree(CHECKOUT / "csrc", Path(scratch, "csrc"))
        units = {_object_path(csrc, unit): unit for unit in _units()}
        _compile(csrc, {path: units[path] for path in units if not path.exists()})
    library = _library_path(list(units))
    torch = [f"-L{_torch_folder() / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10"]
    _run_compiler(["-fopenmp", "-shared", "-s", *units, *torch], library)
    return library


def update_checkout() -> None:
    """Bring the kernels of an editable CPU install up to date with `csrc/`."""
    installed = CHECKOUT / "vllm" / _TARGETS[platform.machine()].library
    if not filecmp.cmp(library := build(), installed, shallow=False):
        # A running server has the old file mapped, so it is replaced, not rewritten.
        os.replace(shutil.copy(library, installed.with_suffix(".new")), installed)
