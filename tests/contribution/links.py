# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the relative links of a Markdown page that lead nowhere."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import regex as re
from markdown_it import MarkdownIt


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _anchors(page):
    """The ids that GitHub gives to the page's headings."""
    tokens, seen = _tokens(page), []
    for opening, title in zip(tokens, tokens[1:]):
        if opening.type == "heading_open":
            text = "".join(part.content for part in title.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen.count(slug)}" if slug in seen else slug
            seen.append(slug)


def dead_links(page, root):
    """The targets that are not under `root`, or that lack their anchor."""
    dead = []
    for token in (child for block in _tokens(page) for child in block.children or []):
        target = token.attrs.get("href") or token.attrs.get("src")
        if not target or (url := urlsplit(target)).scheme:
            continue
        path = page.parent / unquote(url.path) if url.path else page
        path = Path(os.path.normpath(path))
        found = path.is_relative_to(root) and path.exists()
        if found and url.fragment and path.suffix == ".md":
            found = unquote(url.fragment) in _anchors(path)
        if not found:
            dead.append(f"{page.relative_to(root)}: {target}")
    return dead
