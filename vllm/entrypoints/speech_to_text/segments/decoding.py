# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The released names of `passes.one_pass`."""

from ._engine import Outputs
from .passes.one_pass import Submit, TranscriptionPass, logger

Decoding = TranscriptionPass

__all__ = ["Decoding", "Outputs", "Submit", "logger"]
