# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ends an engine's process when the process that started it has died."""

import multiprocessing
import os
import threading

from vllm.utils.system_utils import kill_process_tree


def exit_with_parent() -> None:
    """Without its parent, nobody can reach the engine, and it would hold its device."""
    if (parent := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        parent.join()
        kill_process_tree(os.getpid())

    threading.Thread(target=watch, name="ParentWatch", daemon=True).start()
