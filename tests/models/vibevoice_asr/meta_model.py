# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Builds the served model without memory for its weights."""

import tempfile
from contextlib import contextmanager

import torch

from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import (
    destroy_distributed_environment,
    destroy_model_parallel,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.torch_utils import set_default_torch_dtype


@contextmanager
def meta_model(model_config):
    config = VllmConfig(model_config=model_config)
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        initialize_model_parallel()
        try:
            with set_default_torch_dtype(model_config.dtype), torch.device("meta"):
                model = initialize_model(config)
            yield model
        finally:
            destroy_model_parallel()
            destroy_distributed_environment()


def meta_tensors(shapes):
    return [
        (name, torch.empty(shape, device="meta", dtype=torch.bfloat16))
        for name, shape in shapes.items()
    ]
