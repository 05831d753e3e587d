# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Faster kernels than plain torch's, in a module named for each kind of device."""

from importlib import import_module
from pkgutil import iter_modules

from torch import nn
from transformers import PreTrainedConfig

from vllm.platforms import current_platform

from ..tower import TiledAudioTower


def choose_kernels(tower: nn.Module, config: PreTrainedConfig) -> None:
    """Let this device's module, if there is one, give a loaded tower its kernels."""
    device = current_platform.device_name
    devices = [module.name for module in iter_modules(__path__)]
    # A rank that encodes no audio has a placeholder for a tower.
    if device in devices and isinstance(tower, TiledAudioTower):
        import_module(f"{__name__}.{device}").choose_kernels(tower, config)
