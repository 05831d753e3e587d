# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A warning about a stretch of a recording.

It is not in `vllm.multimodal`, which takes seconds to import, because a transcript
carries it too.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class AudioWarning:
    """Times are in seconds, on a player's clock."""

    code: str
    message: str
    start: float | None = None
    end: float | None = None
