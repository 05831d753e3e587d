# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sets what VibeVoice-ASR-Streaming needs to run with no flags."""

from typing import TYPE_CHECKING, Any, cast

from vllm.config.multimodal import MultiModalConfig
from vllm.logger import init_logger
from vllm.tokenizers import cached_tokenizer_from_config

from .defaults import apply_family_defaults
from .streaming_format import STOP_TOKENS, get_token_ids

if TYPE_CHECKING:
    from vllm.config import ModelConfig

logger = init_logger(__name__)


def apply_streaming_defaults(config: "ModelConfig") -> None:
    if not config.skip_tokenizer_init:
        # Refuse the first model's tokenizer before the weights are read.
        tokenizer = cast(Any, cached_tokenizer_from_config(config))
        get_token_ids(tokenizer.backend_tokenizer, STOP_TOKENS)
    apply_family_defaults(config, STOP_TOKENS)

    mm_config = config.get_multimodal_config()
    if mm_config.mm_processor_cache_gb == MultiModalConfig().mm_processor_cache_gb:
        # It would fill up with 400 MB an hour for each session.
        mm_config.mm_processor_cache_gb = 0
        logger.info("A window is sent once, so the processor cache is turned off.")
