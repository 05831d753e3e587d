# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives a tower the native ops on a CPU."""

from transformers import PreTrainedConfig

from ..native import NativeForward
from ..tower import TiledAudioTower


def choose_kernels(tower: TiledAudioTower, config: PreTrainedConfig) -> None:
    tower.run_with(NativeForward)
