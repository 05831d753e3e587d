# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The package indexes that the user has set up, as uv and pip report them."""

import ast
import subprocess
import sys

from pypi_simple import PYPI_SIMPLE_ENDPOINT

# Main indexes, and extra ones.
_Urls = tuple[list[str], list[str]]


def _lines(*command: str) -> list[str]:
    result = subprocess.run(
        [sys.executable, "-m", *command], input="", capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(f"{command[0]} cannot read its settings:\n{result.stderr}")
    return result.stdout.splitlines()


def _of_uv() -> _Urls:
    """An empty lock file names the indexes, and takes no request to write."""
    flags = ["--emit-index-url", "--no-header", "--offline", "--python", sys.executable]
    options = [
        line.partition(" ") for line in _lines("uv", "pip", "compile", "-", *flags)
    ]
    return (
        [url for name, _, url in options if name == "--index-url"],
        [url for name, _, url in options if name == "--extra-index-url"],
    )


def _of_pip() -> _Urls:
    settings = dict(line.split("=", 1) for line in _lines("pip", "config", "list"))

    def urls(option: str) -> list[str]:
        for section in (":env:", "install", "global"):
            if value := settings.get(f"{section}.{option}"):
                return ast.literal_eval(value).split()
        return []

    return urls("index-url"), urls("extra-index-url")


def configured() -> list[str]:
    """The indexes in the order to ask them. PyPI is one unless a tool replaces it."""
    (uv_main, uv_extra), (pip_main, pip_extra) = _of_uv(), _of_pip()
    pypi = PYPI_SIMPLE_ENDPOINT.rstrip("/")
    main = [url for url in uv_main + pip_main if url.rstrip("/") != pypi]
    return list(dict.fromkeys(uv_extra + (main or [pypi]) + pip_extra))
