# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The PEP 517 and PEP 660 hooks."""

from pathlib import Path

from . import checkout, cpu_kernels, package, sdist

_Settings = dict[str, str] | None


def get_requires_for_build_wheel(config_settings: _Settings = None) -> list[str]:
    """Ask for torch, which is gigabytes, only when kernels must be compiled."""
    checkout.assemble()
    if package.targets_cpu() and not cpu_kernels.cache_path().exists():
        return [cpu_kernels.torch_requirement()]
    return []


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str,
    config_settings: _Settings = None,
    metadata_directory: str | None = None,
) -> str:
    checkout.assemble()
    return package.write_wheel(Path(wheel_directory), editable=False)


def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    return sdist.write_sdist(Path(sdist_directory))


def build_editable(
    wheel_directory: str,
    config_settings: _Settings = None,
    metadata_directory: str | None = None,
) -> str:
    checkout.assemble()
    return package.write_wheel(Path(wheel_directory), editable=True)
