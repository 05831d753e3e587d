# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Makes the source distribution: this project, which fetches vLLM when it builds."""

import io
import tarfile
from pathlib import Path

from . import package
from .release import ROOT

_CONTENT = """LICENSE Makefile README.md pyproject.toml .pre-commit-config.yaml
    benchmarks csrc demo docker docs examples patches tests tools vllm"""


def _without_bytecode(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.name.endswith("/__pycache__") else member


def write_sdist(folder: Path) -> str:
    """Write the archive to `folder` and return its file name."""
    version = package.version_for(package.targets_cpu())
    top = f"vllm-{version}"
    # Before 2.2, an installer builds the wheel to learn the requirements.
    metadata = f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n".encode()
    member = tarfile.TarInfo(f"{top}/PKG-INFO")
    member.size = len(metadata)
    with tarfile.open(folder / f"{top}.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO(metadata))
        for name in _CONTENT.split():
            archive.add(ROOT / name, f"{top}/{name}", filter=_without_bytecode)
    return f"{top}.tar.gz"
