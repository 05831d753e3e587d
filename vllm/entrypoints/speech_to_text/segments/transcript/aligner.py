# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times from a CTC model."""

import numpy as np

from vllm.model_executor.models.interfaces_segments import Segment, TimedWord


class CtcAligner:
    def __init__(self, model: str) -> None:
        raise NotImplementedError

    def align(
        self, segment: Segment, audio: np.ndarray, sample_rate: int
    ) -> tuple[TimedWord, ...]:
        raise NotImplementedError
