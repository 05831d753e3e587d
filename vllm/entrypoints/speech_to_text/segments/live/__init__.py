# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sessions with a model that writes text after each window of audio."""

from .cutter import LiveWindow, LiveWindowCutter
from .places import SessionLimitError
from .segmenter import Pause, Words
from .session import LiveEvent, LiveSession
from .sessions import LiveSessions

__all__ = [
    "LiveEvent",
    "LiveSession",
    "LiveSessions",
    "LiveWindow",
    "LiveWindowCutter",
    "Pause",
    "SessionLimitError",
    "Words",
]
