# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The engine's checks of multimodal input, made before a response starts."""

from vllm.inputs import EngineInput
from vllm.v1.engine.input_processor import InputProcessor


def check_multimodal_limits(processor: InputProcessor, prompt: EngineInput) -> None:
    """Refuse media too large for the context or the encoder cache.

    The engine checks when generation begins, by which time a stream or a
    background request has already been answered with a 200.
    """
    if prompt["type"] == "multimodal":
        processor._validate_model_input(prompt, "decoder")
