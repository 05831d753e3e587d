# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The engine's checks of multimodal input, made before a response starts."""

from itertools import chain

from vllm.exceptions import VLLMValidationError
from vllm.inputs import EngineInput
from vllm.v1.engine.input_processor import InputProcessor


def check_multimodal_limits(processor: InputProcessor, prompt: EngineInput) -> None:
    """Refuse media too large for the context or the encoder cache.

    The engine checks when generation begins, by which time a stream or a
    background request has already been answered with a 200.
    """
    if prompt["type"] != "multimodal":
        return
    try:
        processor._validate_model_input(prompt, "decoder")
    except VLLMValidationError:
        # The renderer counts these items as sent, but the engine never gets them.
        hashes = list(chain.from_iterable(prompt["mm_hashes"].values()))
        processor.renderer.queue_mm_cache_invalidations(hashes)
        raise
