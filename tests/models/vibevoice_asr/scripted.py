# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The tests' name for a module that they share with the benchmarks."""

from benchmarks.vibevoice_asr.harness.scripted import *  # noqa: F403
