# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds and replaces text in a transcript: by hand, by a glossary, or to redact."""
