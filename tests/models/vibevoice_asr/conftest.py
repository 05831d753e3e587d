# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import pytest

from .fixtures import *  # noqa: F403


@pytest.fixture
def should_do_global_cleanup_after_test():
    """Engines run in processes of their own, so there is nothing to clean up."""
    return False
