# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sets up the speculative method `prediction`."""

from functools import partial
from typing import TYPE_CHECKING

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from .template import Template

if TYPE_CHECKING:
    from vllm.config import ModelConfig, SpeculativeConfig

_DEFAULT_WIDTH = 15
# Up to about this many tokens, a step takes little longer than reading the weights.
_GPU_STEP_TOKENS, _CPU_STEP_TOKENS = 128, 32


def _taper(width: int, step_tokens: int) -> list[tuple[int, int, int]]:
    """Ranges of batch sizes. The draft's width halves from one range to the next."""
    ranges, first = [], 1
    while width:
        last = max(first, step_tokens // (width + 1))
        ranges.append((first, last, width))
        first, width = last + 1, width // 2
    return [*ranges, (first, first, 0)]


class PredictionSpeculatorConfig(SpeculatorConfig):
    base_method = "prediction"
    speculator_class = f"{__package__}.speculator.PredictionSpeculator"

    @classmethod
    def configure(cls, spec: "SpeculativeConfig") -> None:
        from vllm.platforms import current_platform

        super().configure(spec)
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = _DEFAULT_WIDTH
        if spec.num_speculative_tokens_per_batch_size is None:
            spec.num_speculative_tokens_per_batch_size = _taper(
                spec.num_speculative_tokens,
                _CPU_STEP_TOKENS if current_platform.is_cpu() else _GPU_STEP_TOKENS,
            )


def uses_predictions(spec: "SpeculativeConfig | None") -> bool:
    return spec is not None and spec.method == PredictionSpeculatorConfig.base_method


def load_template(config: "ModelConfig") -> Template:
    """The phrases that the model's config hook gives, in its tokenizer's tokens."""
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP
    from vllm.tokenizers import cached_tokenizer_from_config

    hook = MODELS_CONFIG_MAP.get(config.architecture)
    if not (hook and (phrases := hook.get_answer_phrases())):
        return Template()
    if (tokenizer := cached_tokenizer_from_config(config)) is None:
        return Template()
    return Template.encode(phrases, partial(tokenizer.encode, add_special_tokens=False))
