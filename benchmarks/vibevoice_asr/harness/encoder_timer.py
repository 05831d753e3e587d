# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A worker extension that reads vLLM's own encoder timer, which has no flag."""

from typing import Any


class EncoderTimer:
    model_runner: Any

    def take_encoder_seconds(self) -> float:
        """The encoders' time since the last call. The first call starts the timer."""
        runner = self.model_runner.model_state.encoder_runner
        runner.enable_timing = True
        requests = runner.get_encoder_timing_stats().values()
        return float(sum(stats["encoder_forward_secs"] for stats in requests))
