# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Makes the wheel: the official one's compiled parts around the assembled Python."""

import compileall
import email
import os
import platform
import shutil
import stat
import subprocess
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from wheel.wheelfile import WheelFile

from . import cpu_kernels, release
from .checkout import CHECKOUT, git, our_files


def targets_cpu() -> bool:
    if device := os.getenv("VLLM_TARGET_DEVICE"):
        if device not in ("cpu", "cuda"):
            raise SystemExit(f"VLLM_TARGET_DEVICE must be cpu or cuda, not {device}.")
        return device == "cpu"
    # A source distribution's version names the device, and its wheel's must match.
    if (info := release.ROOT / "PKG-INFO").exists():
        return email.message_from_string(info.read_text())["Version"].endswith(".cpu")
    smi = shutil.which("nvidia-smi")
    return not smi or subprocess.run([smi, "-L"], capture_output=True).returncode != 0


def version_for(cpu: bool) -> str:
    # vLLM picks its CPU platform by the word "cpu" in its version.
    return f"{release.VERSION}+vibevoice{'.cpu' if cpu else ''}"


def _names(requirements_file: str) -> set[str]:
    lines = (CHECKOUT / "requirements" / requirements_file).read_text().splitlines()
    return {
        canonicalize_name(Requirement(line.split(" #")[0]).name)
        for line in lines
        if line[:1].isalpha()
    }


def _metadata(official: bytes, version: str, cpu: bool) -> bytes:
    """Upstream's, with the audio extra required, and no CUDA libraries on a CPU."""
    message = email.message_from_string(official.decode())
    message.replace_header("Version", version)
    requirements = message.get_all("Requires-Dist", []) + release.EXTRA_REQUIREMENTS
    unused = _names("cuda.txt") - _names("cpu.txt") if cpu else set()
    del message["Requires-Dist"]
    for line in requirements:
        if canonicalize_name(Requirement(line).name) not in unused:
            message["Requires-Dist"] = line.removesuffix('; extra == "audio"')
    return message.as_string(maxheaderlen=0).encode()


# A file's content, and whether it is executable.
_Content = tuple[bytes, bool]


def _built_files(
    base: ZipFile, version: str, cpu: bool
) -> Iterable[tuple[str, _Content]]:
    """The package's files that are not source."""
    if cpu:
        library = cpu_kernels.build()
        yield f"vllm/{library.name}", (library.read_bytes(), True)
    else:
        source = {*git("ls-files", "vllm").splitlines(), "vllm/_version.py"}
        for member in base.infolist():
            name = member.filename
            if name.startswith("vllm/") and name not in source and not member.is_dir():
                executable = bool(member.external_attr >> 16 & stat.S_IXUSR)
                yield name, (base.read(member), executable)
    stamp = f"\n__version__ = version = {version!r}\n".encode()
    yield "vllm/_version.py", (base.read("vllm/_version.py") + stamp, False)


def _source_files() -> Iterable[tuple[str, _Content]]:
    ours = [str(path) for path in our_files() if path.parts[0] == "vllm"]
    for name in git("ls-files", "vllm").splitlines() + ours:
        path = CHECKOUT / name
        yield name, (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))


def _place_in_checkout(files: Iterable[tuple[str, _Content]]) -> None:
    for stale in (CHECKOUT / "vllm").rglob("*.so"):
        stale.unlink()
    for name, (data, executable) in files:
        path = CHECKOUT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if executable else 0o644)
    compileall.compile_dir(CHECKOUT / "vllm", quiet=2, workers=0)


def write_wheel(folder: Path, editable: bool) -> str:
    """Write the wheel to `folder` and return its file name."""
    cpu = targets_cpu()
    version = version_for(cpu)
    tag = f"cp311-abi3-linux_{platform.machine()}"
    path = folder / f"vllm-{version}-{tag}.whl"

    with ZipFile(release.base_wheel()) as base, WheelFile(path, "w") as wheel:
        built = _built_files(base, version, cpu)
        if editable:
            _place_in_checkout(built)
            wheel.writestr("vllm.pth", f"{CHECKOUT}\n")
        else:
            for files in (_source_files(), built):
                for name, (data, executable) in files:
                    member = ZipInfo(name)
                    mode = stat.S_IFREG | (0o755 if executable else 0o644)
                    member.external_attr = mode << 16
                    wheel.writestr(member, data, wheel.compression)

        prefix = next(n for n in base.namelist() if n.endswith(".dist-info/METADATA"))
        prefix = prefix.removesuffix("METADATA")
        info = {
            name: base.read(prefix + name)
            for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")
        }
        info["METADATA"] = _metadata(info["METADATA"], version, cpu)
        info["WHEEL"] = (
            "Wheel-Version: 1.0\nGenerator: vllm_build\n"
            f"Root-Is-Purelib: false\nTag: {tag}\n"
        ).encode()
        for name, data in info.items():
            wheel.writestr(f"{wheel.dist_info_path}/{name}", data)
    return path.name
