# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads the ways in which a language is written: `pt`, `pt-BR` or `pt_BR.UTF-8`."""


def language_tag(language: str | None) -> str:
    """The language with its region, as in `pt-br`. It is empty for `None`."""
    return (language or "").strip().lower().replace("_", "-").partition(".")[0]


def language_code(language: str | None) -> str:
    """The language alone, as in `pt`."""
    return language_tag(language).partition("-")[0]
