# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Puts what went wrong into words for the user."""

import logging
import os

from vllm.exceptions import VLLMValidationError

logger = logging.getLogger(__name__)


class PageError(Exception):
    """Its message is for the user."""


class StaleError(PageError):
    """The file is no longer the one that the user saw."""


# The library's messages about a bad file or a bad edit are for users too.
EXPECTED = (PageError, ValueError, VLLMValidationError, OSError)


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = os.path.basename(error.filename or "")
        # A hidden file is one of ours, and its name would tell the user nothing.
        what = name if name and not name.startswith(".") else "The folder"
        return f"{what} cannot be read or written: {error.strerror}."
    if isinstance(error, EXPECTED):
        # `str` would add the name of a request's field.
        return str(error.args[0] if isinstance(error, VLLMValidationError) else error)
    logger.error("The page failed.", exc_info=error)
    return "The page's program failed at this. Its terminal has the details."
