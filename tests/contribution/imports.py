# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads what a Python file imports, without running it."""

import ast
from importlib.util import resolve_name


def imported_names(source, path):
    """Absolute dotted names. `from a import b` gives `a.b`, be it a module or not."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            module = resolve_name(relative, ".".join(path.parts[:-1]))
            yield from (f"{module}.{alias.name}" for alias in node.names)
